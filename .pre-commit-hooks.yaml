- id: envaudit
  name: envaudit (static scan)
  description: Scan the environments that a commit changes. Runs none of their code.
  entry: envaudit ci --static --staged
  language: python
  # envaudit asks git what changed. Passed names would miss deletions and links, and a file
  # called `--help` would be read as an option.
  pass_filenames: false
  always_run: true
  stages: [pre-commit, pre-merge-commit, pre-push, manual]
  minimum_pre_commit_version: "3.2.0"
