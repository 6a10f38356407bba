runtime_sources += files(
  'buffers.c',
  'cpu.c',
  'pool.c',
  'program.c',
  'run.c',
)
