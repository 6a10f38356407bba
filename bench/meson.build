executable('call', 'call.c', dependencies: atrous_dep)
