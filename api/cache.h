/* The compile cache. */
#ifndef ATRI_CACHE_H
#define ATRI_CACHE_H

#include "api/pipeline.h"
#include "codegen/llvm/code.h"

/* The pipeline's code from the folder that its options name, or else from `generate`, and then kept there. */
atri_code atri_cached(atri_pipeline *pipeline, atri_code (*generate)(atri_pipeline *));

#endif
