/* Matching broadcasts however a graph spells them. */
#ifndef ATRI_BROADCAST_H
#define ATRI_BROADCAST_H

#include "ir/build/build.h"

typedef struct atri_broadcast {
    atr_value source; /* has no axis of size 1; NULL if the tensor is no broadcast */
    atr_dims axes;    /* where the source's axes went, in order */
} atri_broadcast;

/* Sees through a simplified broadcast, and through a reshape that only adds or moves axes of size 1. */
atri_broadcast atri_match_broadcast(atr_value node);

/* Broadcasts the source onto just `axes` of `dims`, which are in order and include the source's own. */
atr_value atri_broadcast_onto(atri_broadcast broadcast, const atr_dims *dims, const atr_dims *axes);

/* The tensor without its axes of size 1. */
atr_value atri_squeeze(atr_value x);

#endif
