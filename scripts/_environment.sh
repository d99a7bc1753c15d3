# Sourced by the other scripts. `prepare EXTRA` leaves $python pointing into .venv, with gnnops and EXTRA installed.
#
#   PYTHON         the interpreter that makes .venv (3.11 or later)
#   GNNOPS_TORCH   the PyTorch requirement, by default the release that the tests were run with

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
python=$root/.venv/bin/python

fail() {
  echo "$1" >&2
  exit 2
}

make_venv() {
  local candidate
  for candidate in ${PYTHON:+"$PYTHON"} python3 python3.13 python3.12 python3.11; do
    if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      "$candidate" -m venv --clear "$root/.venv" >&2 ||
        fail "Could not make $root/.venv. On Debian and Ubuntu, install python3-venv."
      return
    fi
  done
  fail "gnnops needs Python 3.11 or later. Install one, or name it in PYTHON."
}

# The extra that fits this machine's NVIDIA driver, after a comma; nothing without one.
cuda_extra() {
  local major
  major=$(nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Za-z ]* Version: *\([0-9]*\).*/\1/p' | head -n 1) || true
  if [ "${major:-0}" -ge 13 ]; then
    echo ",cuda13"
  elif [ "${major:-0}" -eq 12 ]; then
    echo ",cuda12"
  elif [ -n "$major" ]; then
    echo "The NVIDIA driver supports only CUDA $major, and gnnops needs 12 or later; using the CPU." >&2
  fi
}

prepare() {
  local extras torch stamp
  extras=$1$(cuda_extra)
  torch=${GNNOPS_TORCH:-torch==2.13.0}
  stamp=$root/.venv/installed-$({ echo "$extras $torch $root"; cat "$root/setup.cfg"; } | cksum | cut -d ' ' -f 1)
  [ -e "$stamp" ] && [ -x "$python" ] && return
  "$python" -m pip --version >/dev/null 2>&1 || make_venv
  echo "Installing gnnops[$extras] into $root/.venv; this happens once." >&2
  "$python" -m pip install --quiet "$torch" --editable "$root[$extras]" >&2
  touch "$stamp"
}
