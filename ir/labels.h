/* A convolution's dimension labels, as HLO text and the C builder both spell them. */
#ifndef ATRI_LABELS_H
#define ATRI_LABELS_H

#include "ir/attrs.h"

/* Reads HLO's dim_labels, such as "b01f_01io->b01f". */
atri_labels atri_parse_labels(const char *text, size_t size);

#endif
