compiler_sources += files(
  'attrs.c',
  'eval.c',
  'eval_elementwise.c',
  'eval_fold.c',
  'eval_movement.c',
  'graph.c',
  'scalar.c',
  'shape.c',
  'walk.c',
)
