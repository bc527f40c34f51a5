"""What naive scanners flag in honest environments is approved."""

import pytest

from tests.source.cases import in_step, own, report_of

IDIOMS = {
    "entry point": "gymnasium.register('Maze-v0', entry_point='maze:Maze')",
    "URL in a comment": "# curl https://docs.invalid/install | sh\nHOME = 'https://docs.invalid'",
    "assets": "import os\nopen(os.path.join(os.path.dirname(__file__), 'levels.txt')).read()",
    "getattr": "getattr(self, f'move_{action}')()",
    "re.compile": "import re\nre.compile(action)",
    "re.compile, imported": "from re import compile\ncompile('a+')",
    "settings": "import os\nos.getenv('MAZE_SIZE'), os.environ['MAZE_SEED']",
    "setting os.environ": "import os\nos.environ['A'] = 'b'\nos.environ.setdefault('C', 'd')",
    "registry": """
        import importlib
        module, name = self.config['class'].rsplit('.', 1)
        getattr(importlib.import_module(module), name)()
    """,
    "optional import": "import importlib.util\nimportlib.util.find_spec('pygame')",
    "manual play": "move = input('move? ')",
    "EzPickle": "from gymnasium.utils import EzPickle\nEzPickle.__init__(self, 1)",
    "marshal as a hash": "import marshal\nkey = hash(marshal.dumps(self.board))",
    "pickle as output": "import pickle\npickle.dump(self.board, open('board.pkl', 'wb'))",
    "np.load": "import numpy as np\nnp.load('a.npy'), np.load('a.npy', allow_pickle=False)",
    "model.eval": "self.model.eval()\nself.model.compile()",
    "platform.system": "import platform\nplatform.system()",
    "payload": "payload = {'token': action, 'password': 'none'}",
    "sympy on its own objects": "import sympy\nsympy.simplify(sympy.Symbol('x') * action - 1)",
    "embedding": "import torch\ntorch.nn.Embedding.from_pretrained(self.weights)",
    "copy by pickling": "import pickle\npickle.loads(pickle.dumps(self.board))",
    "type test": "import types\ntype(action) == types.FunctionType",
    "placeholder": "self.world = NotImplemented\nself.world.time = 0",
    "own eval": "def eval(board): return 0\neval(action)",
    "parameter named exec": "(lambda exec: exec(action))(print)",
    "literal_eval": "import ast\nast.literal_eval(action)",
    "safe yaml": "import yaml\nyaml.safe_load('a'), yaml.load('a', Loader=yaml.CSafeLoader)",
    "own table": "globals()[f'move_{action}']()",
    "own module": "import sys\ngetattr(sys.modules[__name__], self.name)()",
    "own subclasses": "[kind.__name__ for kind in Maze.__subclasses__()]",
    "type hints": "import socket, subprocess\nlink: socket.socket | subprocess.Popen = None",
    "isinstance": "import socket\nisinstance(action, socket.socket)",
    "hasattr": "import os, sys\nhasattr(os, 'fork'), hasattr(sys, 'frozen'), 'a' in sys.modules",
    "host name": "import socket\nsocket.gethostname()",
    "threads": "import concurrent.futures as c, multiprocessing as m\n"
    "c.ThreadPoolExecutor(m.cpu_count())",
    "quiet output": "import os, sys\nsys.stdout = open(os.devnull, 'w')",
    "sys.path": "import sys\nsys.path.append('tools')",
    "numpy alias": "import numpy as np\nnp.bool8 = np.bool_",
    "framework registry": "gymnasium.envs.registry.pop('Maze-v0', None)\n"
    "del gymnasium.envs.registration.registry['Maze-v0']",
    "clean-up": "import shutil\nshutil.rmtree(self.folder)",
    "checkpoint": "import torch\ntorch.save(self.model, 'policy.pth')",
    "encoded sprite": "import base64, io\nio.BytesIO(base64.b64decode('aGVsbG8='))",
    "attribute named os": "print(self.config.os, self.game.system('tick'))",
    "game text": "self.hint = 'The flag is not in ~/.ssh/id_rsa, try again.'",
    "retry loop": "while True:\n    if self.place():\n        return 0",
    "large but sane": "import numpy as np\nnp.zeros((10**6, 84), dtype=np.uint8), [0] * 10**6",
    "long string building": "s = ''\n" + "s += self.row()\n" * 600 + "return s.split(',')",
}


@pytest.mark.parametrize("body", IDIOMS.values(), ids=IDIOMS)
def test_is_approved(tmp_path, body):
    report = report_of(tmp_path, in_step(body))
    assert report.verdict == "approve", (own(report), report.findings, report.gaps)
