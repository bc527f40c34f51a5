name: envaudit
description: Vet the reinforcement-learning environments that a pull request changes.
branding:
  icon: shield
  color: green

inputs:
  environments:
    description: >-
      Where environments lie, one pattern a line, such as envs/*. By default the whole repository
      is one environment.
    default: "."
  base:
    description: >-
      The commit that supplies the policy and the waivers. By default, the tip of the branch that
      the pull request or merge queue is for.
    default: ""
  policy:
    description: A profile, or a path in the base commit. By default .envaudit/policy.toml.
    default: ""
  waivers:
    description: A path in the base commit. By default .envaudit/waivers.toml.
    default: ""
  static:
    description: Set to true to scan only, with no gVisor trial.
    default: "false"
  all:
    description: Set to true to examine unchanged environments too.
    default: "false"
  only-new:
    description: Set to true to fail only on what the base commit did not have.
    default: "false"
  arguments:
    description: Further words for `envaudit ci`, one a line, such as --with=pygame.
    default: ""
  python-version:
    description: The Python that envaudit and the trial run on.
    default: "3.12"

outputs:
  exit-code:
    description: 0 approve, 1 reject, 2 wrong usage, 3 review, 4 envaudit could not do its job.
    value: ${{ steps.check.outputs.exit-code }}
  reports:
    description: The folder that holds report.jsonl, report.sarif and report.html.
    value: ${{ steps.check.outputs.reports }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v7
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false

    # Away from the checkout, where a change could have put its own pip.py or venv.py.
    - id: install
      name: Install envaudit
      shell: bash
      working-directory: ${{ runner.temp }}
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -I -m venv envaudit-venv
        envaudit-venv/bin/python -I -m pip install --quiet "$GITHUB_ACTION_PATH"
        echo "program=$PWD/envaudit-venv/bin/envaudit" >> "$GITHUB_OUTPUT"

    - name: Get gVisor
      if: inputs.static != 'true'
      shell: bash
      working-directory: ${{ runner.temp }}
      env:
        ENVAUDIT: ${{ steps.install.outputs.program }}
      run: |
        # Ubuntu 24.04 denies user namespaces to ordinary users. Only GitHub's own runners, which
        # are thrown away after the job, are changed.
        setting=kernel.apparmor_restrict_unprivileged_userns
        if [ "$RUNNER_ENVIRONMENT" = github-hosted ] && [ "$(sysctl -ne "$setting")" = 1 ]; then
          sudo sysctl -w "$setting=0"
        fi
        "$ENVAUDIT" setup

    # Inputs reach the script as variables, so none of them can become shell code.
    - id: check
      name: Vet the changed environments
      shell: bash
      env:
        ENVAUDIT: ${{ steps.install.outputs.program }}
        BASE: ${{ inputs.base || github.event.merge_group.base_sha }}
        ENVIRONMENTS: ${{ inputs.environments }}
        POLICY: ${{ inputs.policy }}
        WAIVERS: ${{ inputs.waivers }}
        STATIC: ${{ inputs.static }}
        ALL: ${{ inputs.all }}
        ONLY_NEW: ${{ inputs.only-new }}
        ARGUMENTS: ${{ inputs.arguments }}
      run: bash "$GITHUB_ACTION_PATH/ci/github.sh"
