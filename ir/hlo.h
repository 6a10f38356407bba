/* The parts of the HLO reader. */
#ifndef ATRI_HLO_H
#define ATRI_HLO_H

#include "ir/read.h"

const atri_shape *atri_scan_shape(atri_scanner *s);
void atri_skip_shape(atri_scanner *s);

/* The bytes of `x`, stored as the shape written at `from` says, seen as `shape`, stored as the one at `to` says. */
atr_value atri_relayout(atri_scanner *s, atr_value x, const char *from, const atri_shape *shape, const char *to);

/* Reads the value of one of HLO's attributes, other than a body, into its place in `attrs`. */
void atri_scan_field(atri_scanner *s, const atri_field *field, atri_attrs *attrs);

#endif
