compiler_sources += files(
  'conv_gradient.c',
  'convolve.c',
  'special.c',
)
