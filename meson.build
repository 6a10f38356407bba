project('atrous', 'c', version: '0.1.0', meson_version: '>=1.0.1',
  default_options: ['c_std=c17', 'buildtype=debugoptimized', 'warning_level=2'])

cc = meson.get_compiler('c')
add_project_arguments('-D_GNU_SOURCE', '-ffp-contract=off', '-Wshadow', '-Wmissing-prototypes', '-Wvla',
  '-Wno-missing-field-initializers', '-DATRI_VERSION="@0@"'.format(meson.project_version()), language: 'c')

# dependency('llvm') finds an old LLVM on Debian 12, or refuses a project that has no C++.
llvm_config = find_program(get_option('llvm_config'))
llvm = declare_dependency(
  compile_args: ['-isystem', run_command(llvm_config, '--includedir', check: true).stdout().strip()],
  link_args: run_command(llvm_config, '--link-shared', '--ldflags', '--libs', check: true).stdout().split())
threads = dependency('threads')
libm = cc.find_library('m')
includes = include_directories('.', 'include')

runtime_sources = []
compiler_sources = []
cli_sources = []
foreach folder : ['support', 'runtime', 'ir', 'lower', 'codegen', 'api', 'cli']
  subdir(folder)
endforeach

# The runtime is a part of the whole library, and a library of its own for objects compiled ahead of time.
installs = not get_option('wheel')
compiling = {'include_directories': includes, 'gnu_symbol_visibility': 'hidden', 'install': installs}
runtime = static_library('atrous-runtime', runtime_sources, dependencies: threads, kwargs: compiling)
atrous = static_library('atrous', compiler_sources, link_whole: runtime, dependencies: [llvm, threads, libm],
  kwargs: compiling)
atrous_dep = declare_dependency(link_with: atrous, include_directories: 'include', dependencies: [llvm, threads, libm])
runtime_dep = declare_dependency(link_with: runtime, include_directories: 'include', dependencies: threads)
meson.override_dependency('atrous', atrous_dep)
meson.override_dependency('atrous-runtime', runtime_dep)

if get_option('wheel')
  subdir('python')
  subdir_done()
endif

atrous_program = executable('atrous', cli_sources, dependencies: atrous_dep, install: true)
meson.override_find_program('atrous', atrous_program)
install_headers('include/atrous.h')

foreach name, library : {
  'atrous': [atrous, [llvm, threads, libm], 'A graph compiler for convolutions and their gradients, on CPUs'],
  'atrous-runtime': [runtime, [threads], 'Runs programs that atrous compiled ahead of time'],
}
  shared_library(name, link_whole: library[0], dependencies: library[1], version: meson.project_version(), install: true)
  import('pkgconfig').generate(name: name, description: library[2], libraries: ['-L${libdir}', '-l' + name],
    libraries_private: library[1])
endforeach

if get_option('tests') and not meson.is_subproject()
  subdir('bench')
  subdir('examples')
  subdir('tests')
endif
