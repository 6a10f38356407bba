/* A convolution's dimension labels, as HLO text and the C builder both spell them. */
#include "ir/labels.h"

#include "support/error.h"

#include <string.h>

/* `letters` names the batch axis and then the feature axis. Returns the count of spatial axes, or -1. */
static int read_layout(atri_layout *layout, const char *at, const char *end, const char *letters) {
    int spatial = (int)(end - at) - 2;
    if (end - at < 2 || end - at > ATRI_MAX_SPATIAL + 2) return -1;
    for (int axis = 0; at + axis < end; axis++) {
        char label = at[axis];
        if (memchr(at, label, (size_t)axis)) return -1;
        if (label == letters[0])
            layout->batch = axis;
        else if (label == letters[1])
            layout->feature = axis;
        else if (label >= '0' && label - '0' < spatial)
            layout->spatial[label - '0'] = axis;
        else
            return -1;
    }
    return spatial;
}

atri_labels atri_parse_labels(const char *text, size_t size) {
    enum { SHOWN = 60 };
    const char *bar = memchr(text, '_', size), *arrow = memmem(text, size, "->", 2);
    atri_labels labels = {0};
    int spatial = bar && arrow ? read_layout(&labels.lhs, text, bar, "bf") : -1;
    ATRI_REQUIRE(spatial >= 0 && read_layout(&labels.rhs, bar + 1, arrow, "oi") == spatial &&
                     read_layout(&labels.out, arrow + 2, text + size, "bf") == spatial,
                 "convolution: expected labels such as b01f_01io->b01f, with each axis once, given '%.*s'",
                 size < SHOWN ? (int)size : SHOWN, text);
    labels.spatial_count = spatial;
    return labels;
}
