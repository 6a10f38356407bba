openmp = dependency('openmp', required: false)
if openmp.found()
  executable('openmp', 'openmp.c', dependencies: [atrous_dep, openmp])
endif

executable('embed', 'embed.c', dependencies: atrous_dep)

zlib = dependency('zlib', required: false)
mpi = dependency('ompi-c', required: false, include_type: 'system')
training = files('train.c', 'fashion_mnist.c')
if zlib.found()
  executable('train', training, dependencies: [atrous_dep, zlib])
  if mpi.found()
    executable('train-mpi', training, c_args: '-DWITH_MPI', dependencies: [atrous_dep, zlib, mpi])
  endif
endif
