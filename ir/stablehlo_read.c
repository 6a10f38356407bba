/* Reads StableHLO text. */
#include "ir/read.h"

void atri_read_stablehlo(atri_scanner *s) { ATRI_FAIL_AT(s, s->at, ATR_UNSUPPORTED, "StableHLO is not read yet"); }
