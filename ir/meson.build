compiler_sources += files(
  'attrs.c',
  'graph.c',
  'shape.c',
  'walk.c',
)
