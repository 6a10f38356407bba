# Suite NAME is tests/NAME.c, and builds as tests/test_NAME.
suites = [
  'builder',
  'gradient_values',
  'gradients',
  'lowering',
  'passes',
  'plans',
  'cliffs',
  'moves',
  'transposes',
  'rewrites',
  'elementwise',
  'recasts',
  'reductions',
  'resizing',
  'ops',
  'random_graphs',
  'api',
  'fixed',
  'rounds',
  'runtime',
  'pool',
  'quota',
  'guest',
  'strategies',
  'sliding',
  'shared_transforms',
  'matmul',
  'prologues',
  'epilogues',
  'band_fusion',
  'amx',
  'accuracy',
  'promises',
  'cores',
  'threads',
  'windows',
  'indexing',
  'profile',
  'text',
]

# These run only with `meson test --setup slow --suite slow`.
slow_suites = [
  'large',
]

# Code that several suites share.
support_sources = files(
  'support/generator.c',
  'support/generator_contractions.c',
  'support/generator_aggregates.c',
  'support/generator_maps.c',
  'support/graphs.c',
  'support/layers.c',
  'support/programs.c',
  'support/suite.c',
  'support/tensors.c',
)

check = dependency('check')
test_args = ['-DSOURCE_ROOT="@0@"'.format(meson.project_source_root()),
  '-DBUILD_ROOT="@0@"'.format(meson.project_build_root())]
support = static_library('support', support_sources, c_args: test_args, include_directories: includes,
  dependencies: check)
harness = declare_dependency(link_with: support, compile_args: test_args, include_directories: includes,
  dependencies: [check, atrous_dep])

longest = ['cores', 'strategies', 'promises'] # they start first, so that no core waits for them at the end
add_test_setup('quick', exclude_suites: 'slow', is_default: true)
add_test_setup('slow')
foreach name : suites + slow_suites
  test(name, executable('test_' + name, name + '.c', dependencies: harness), timeout: 3600,
    suite: name in slow_suites ? 'slow' : 'quick', priority: longest.contains(name).to_int())
endforeach
executable('compare', 'compare.c', dependencies: harness)

test('many_rounds', executable('test_many_rounds', 'rounds.c', c_args: '-DROUNDS=10000', dependencies: harness),
  timeout: 3600, suite: 'slow')
test('allocation', executable('test_allocation', 'allocation.c', '../support/arena.c',
    c_args: '-DATRI_BLOCK_PER_ALLOCATION', link_args: '-Wl,--wrap=malloc,--wrap=calloc,--wrap=aligned_alloc,--wrap=free',
    dependencies: harness),
  timeout: 3600, suite: 'quick')
