case $0 in */*) here=${0%/*} ;; *) here=. ;; esac
[ -f "$here/send_to_agent.py" ] || here={{ scripts | sh }} # called through a link

find_python() {
    # A name with a version in it saves starting Python twice.
    for python in {{ pythons | map("sh") | join(" ") }}; do
        [ -x "$python" ] && return
    done
    for python in python3 python3.14 python3.13 python3.12 python3.11 python \
        "${HERMES_REAL_HOME:-$HOME}"/.hermes/hermes-agent/venv/bin/python \
        "${HERMES_REAL_HOME:-$HOME}"/.hermes/installs/*/environments/*/venv/bin/python \
        "$here"/../../../installs/*/environments/*/venv/bin/python; do
        "$python" -IS -c 'import sys; sys.exit(sys.version_info < (3, 11))' \
            </dev/null >/dev/null 2>&1 && return
    done
    echo "Nothing was done: no Python 3.11 or later was found. Ask a person to install one." >&2
    exit 2
}
find_python
