compiler_sources += files(
  'ahead.c',
  'cache.c',
  'compile.c',
  'pipeline.c',
  'text.c',
  'check.c',
  'grad.c',
  'layers.c',
  'widen.c',
)
