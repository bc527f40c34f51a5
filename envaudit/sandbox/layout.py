"""Where things are inside the sandbox."""

HARNESS = "/opt/harness"
PYTHON = "/opt/python"
PACKAGES = "/opt/site-packages"  # dill, for one, tells libraries from scripts by this name.
BUILD_TOOLS = "/opt/build-tools"
SOURCE = "/opt/src"
ORIGINAL = "/opt/original"  # The snapshot, when the submission gets a writable copy in SOURCE.
BUILT_WHEEL = "/opt/built.whl"
DATA = "/opt/hub-data"
LAYERS = "/opt/layers"
RESERVED = (HARNESS, PYTHON, PACKAGES, BUILD_TOOLS, SOURCE, ORIGINAL, BUILT_WHEEL, DATA)

# One sized tmpfs holds all that can be written, so that the disk limit is one number.
SCRATCH = "/tmp"
WORKING_FOLDER = "/tmp/work"
HOMES = "/tmp/.home"  # `/home` is a link to this.
BUILD = "/tmp/.build"
INSTALLED = "/tmp/.installed"
SCRIPTS = "/tmp/.bin"  # Console scripts, for `envaudit run`.

DESCRIPTOR = r"/(proc/(self|thread-self|\d+)(/task/\d+)?|dev)/fd/\d+"  # A regular expression.
PROGRAM_FOLDERS = ("/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin")
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
RESOLVER = "127.0.0.53"
USER_ID = 1000
