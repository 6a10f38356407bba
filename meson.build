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

atrous = static_library('atrous', runtime_sources, compiler_sources, include_directories: includes,
  dependencies: [llvm, threads, libm], gnu_symbol_visibility: 'hidden')
atrous_dep = declare_dependency(link_with: atrous, include_directories: 'include', dependencies: [llvm, threads, libm])
if cli_sources.length() > 0
  atrous_program = executable('atrous', cli_sources, dependencies: atrous_dep)
endif

subdir('tests')
