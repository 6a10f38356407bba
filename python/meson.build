# The package calls its own copy of the library, through ctypes.
python = import('python').find_installation(pure: false)
python.install_sources('atrous/__init__.py', 'atrous/_library.py', 'atrous/jax.py', 'atrous/py.typed', subdir: 'atrous')
shared_library('atrous', link_whole: atrous, dependencies: [llvm, threads, libm], install: true,
  install_dir: python.get_install_dir() / 'atrous')
