compiler_sources += files(
  'ahead.c',
  'cache.c',
  'compile.c',
  'request.c',
  'text.c',
)
