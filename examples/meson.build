openmp = dependency('openmp', required: false)
if openmp.found()
  executable('openmp', 'openmp.c', dependencies: [atrous_dep, openmp])
endif
