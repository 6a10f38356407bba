/* Sliding a tile of neighbouring outputs along one axis, so that each input under it is loaded once. */
#ifndef ATRI_ROW_H
#define ATRI_ROW_H

#include "codegen/contraction/contraction.h"

/* Tiles of `width` outputs come in runs that meet the padding alike, and so share their code. Returns the tile after
 * the run that starts at `first`. */
int64_t atri_end_of_run(const atri_axis *axis, int64_t width, int64_t first);
int64_t atri_run_count(const atri_axis *axis, int64_t width);
/* The input that an output has at its tap 0, rounded down. */
int64_t atri_first_input(const atri_axis *axis, int64_t output);

/* Under a dilation, the outputs that share inputs are that far apart. A stretch of a row then divides into *phases*, a
 * tile each. Returns the axis as the tile that starts at output `first` sees it, with the tile's outputs alone. */
atri_axis atri_tile_axis(const atri_axis *axis, int64_t first, int64_t width, int64_t phases);
/* The phase after the run of them that starts at `phase`, in the stretch that starts at output `first`. */
int64_t atri_end_of_phases(const atri_axis *axis, int64_t first, int64_t width, int64_t phases, int64_t phase);

/* One multiply-add of a tile: x[input] * w[tap] goes to y[output]. Inputs count from atri_first_input. */
typedef struct atri_meeting {
    int64_t residue; /* the input modulo the dilation */
    int64_t input, output, tap;
} atri_meeting;

typedef ATRI_LIST(atri_meeting) atri_meetings;

/* Those of the tile that starts at `first`, with `chunk` of the taps from `first_tap` on, in the order of their inputs.
 * Inputs that are a dilation apart share outputs, so they come together. */
atri_meetings atri_find_meetings(atri_arena *arena, const atri_axis *axis, int64_t first, int64_t outputs,
                                 int64_t first_tap, int64_t chunk);

static inline bool atri_starts_input(atri_meetings list, const atri_meeting *m) {
    return m == list.at || m[-1].input != m->input;
}

/* About how many inputs a tile loads, over all its chunks of taps. */
double atri_inputs_loaded(const atri_axis *axis, int64_t width, int64_t chunk);

#endif
