# Sourced by the other scripts. `prepare EXTRA` leaves $python pointing into a virtual environment, with gnnops and
# EXTRA installed. docs/install.md explains the choices and the settings. macOS runs this with bash 3.2.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

fail() {
  echo "$1" >&2
  exit 2
}

# Sets $cuda to the CUDA version to install for, or to "none", and $build to PyTorch's name for a CUDA 12 build.
choose_cuda() {
  local driver capability
  cuda=none build=
  driver=$(nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Za-z ]* Version: *\([0-9]*\).*/\1/p' | head -n 1) || true
  # Of the oldest GPU, without its dot: 75 for 7.5.
  capability=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null |
    sed -n 's/^\([0-9][0-9]*\)\.\([0-9]\)$/\1\2/p' | sort -n | head -n 1) || true
  driver=${GNNOPS_CUDA:-${driver:-none}} capability=${capability:-80}
  case $driver in
  none) return ;;
  *[!0-9]*) fail "GNNOPS_CUDA is $driver; expected 12, 13 or none." ;;
  esac
  if [ "$driver" -lt 12 ]; then
    echo "The NVIDIA driver supports only CUDA $driver, and gnnops needs 12 or later; using the CPU." >&2
  elif [ "$capability" -lt 70 ]; then
    echo "A GPU has compute capability ${capability%?}.${capability#?}, and gnnops needs 7.0; using the CPU." >&2
  elif [ "$driver" -ge 13 ] && [ "$capability" -ge 75 ]; then # CUDA 13 dropped Volta
    cuda=13
  elif [ "$capability" -ge 100 ]; then # CUDA 12.6 came before Blackwell
    cuda=12 build=cu128
  else
    cuda=12 build=cu126
  fi
}

# Sets $extras, the requirement $torch, its $index if that is not the default one, and the folder $venv.
choose_packages() {
  case $1:$cuda in
  dev:none) extras=dev,nvrtc ;;
  dev:*) extras=dev,jax-cuda$cuda ;;
  *:none) extras=$1 ;;
  *) extras=$1,cuda$cuda ;;
  esac
  case $build in
  cu128) torch=torch==2.11.0+cu128 ;; # the last such build
  *) torch=torch==2.13.0${build:++$build} ;;
  esac
  torch=${GNNOPS_TORCH:-$torch}
  index=${build:+${GNNOPS_TORCH_INDEX:-https://download.pytorch.org/whl/$build}}
  # CuPy loads the newest NVRTC that it finds, so CUDA 12 cannot share a folder with CUDA 13.
  venv=$root/.venv${build:+-$build}
}

make_venv() {
  local candidate
  for candidate in ${PYTHON:+"$PYTHON"} python3 python3.13 python3.12 python3.11; do
    if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      "$candidate" -m venv --clear "$venv" >&2 ||
        fail "Could not make $venv. On Debian and Ubuntu, install python3-venv."
      return
    fi
  done
  fail "gnnops needs Python 3.11 or later. Install one, or name it in PYTHON."
}

prepare() {
  local stamp
  choose_cuda
  choose_packages "$1"
  python=$venv/bin/python
  stamp=$venv/installed-$({ echo "$extras $torch $root"; cat "$root/setup.cfg"; } | cksum | cut -d ' ' -f 1)
  [ -e "$stamp" ] && [ -x "$python" ] && return
  "$python" -m pip --version >/dev/null 2>&1 || make_venv
  echo "Installing gnnops[$extras] into $venv; this happens once." >&2
  if [ -n "$index" ] && ! "$python" -m pip install --quiet --index-url "$index" "$torch" >&2; then
    echo "This GPU needs a CUDA 12 build of PyTorch, and $torch could not be installed from $index; using the CPU." \
      "Name a mirror in GNNOPS_TORCH_INDEX, or set GNNOPS_CUDA=none to skip this attempt." >&2
    GNNOPS_CUDA=none prepare "$1"
    return
  fi
  "$python" -m pip install --quiet "$torch" --editable "$root[$extras]" >&2
  touch "$stamp"
}
