# Vets the environments that a merge request changes. See docs/ci.md.
envaudit:
  image: python:3.12
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    GIT_DEPTH: "0"
    # Set ENVAUDIT_SOURCE to the git+URL@COMMIT or the wheel's URL that envaudit is installed from.
    ENVAUDIT_ENVIRONMENTS: "." # Patterns with spaces between them, such as envs/*.
    ENVAUDIT_STATIC: "false" # A trial needs a runner on which gVisor can start.
    ENVAUDIT_ARGUMENTS: ""
  before_script:
    # Away from the checkout, where a change could have put its own pip.py or venv.py.
    - |
      tools=$(mktemp -d)
      (
        cd "$tools" || exit
        python3 -I -m venv .
        bin/python -I -m pip install --quiet "${ENVAUDIT_SOURCE:?Say where to install envaudit from}"
      )
      export PATH="$tools/bin:$PATH"
  script:
    - |
      set -f # The patterns are for envaudit to match, not the shell.
      # In a fork's pipeline `origin` is the fork, whose branches are the submitter's.
      upstream=origin
      if [ "$CI_PROJECT_ID" != "$CI_MERGE_REQUEST_PROJECT_ID" ]; then
        upstream="$CI_MERGE_REQUEST_PROJECT_URL.git"
      fi
      git fetch --quiet --no-tags "$upstream" "refs/heads/$CI_MERGE_REQUEST_TARGET_BRANCH_NAME"
      set -- --base "$(git rev-parse FETCH_HEAD)"
      for pattern in $ENVAUDIT_ENVIRONMENTS; do set -- "$@" --environments "$pattern"; done
      if [ "$ENVAUDIT_STATIC" = true ]; then set -- "$@" --static; else envaudit setup; fi
      # The change may have put a link or its own reports here.
      rm -rf envaudit-reports
      envaudit ci "$@" $ENVAUDIT_ARGUMENTS \
        --also gitlab=envaudit-reports/code-quality.json \
        --also json=envaudit-reports/report.jsonl \
        --also html=envaudit-reports/report.html
  artifacts:
    when: always
    paths:
      - envaudit-reports/
    reports:
      codequality: envaudit-reports/code-quality.json
