/* Reads the values of HLO's attributes, one function for each kind of field. */
#include "ir/dims.h"
#include "ir/labels.h"
#include "ir/text/hlo/hlo.h"

#include <string.h>

static atri_labels scan_labels(atri_scanner *s) {
    const char *start = s->at;
    atri_scan_word(s, "labels such as b01f_01io->b01f");
    if (s->at == s->last && atri_accept(s, "->")) atri_scan_word(s, "the result's labels");
    const char *labels = atri_show(s, (atri_span){start, (size_t)(s->last - start)});
    return atri_parse_labels(labels, strlen(labels));
}

/* {[0:4], [1:7:2]} */
static void scan_slice(atri_scanner *s, atri_slice *slice) {
    atri_expect(s, "{");
    while (atri_more(s, "}", slice->starts.count)) {
        atri_expect(s, "[");
        atri_scan_range(s, slice);
        atri_expect(s, "]");
    }
}

/* 1_1x0_2, or 1_1_3x0_2_0 where there is an `interior`. */
static void scan_padding(atri_scanner *s, atr_dims *low, atr_dims *high, atr_dims *interior) {
    do {
        atri_dims_push(low, atri_scan_int(s));
        if (!atri_accept_joined(s, '_')) atri_expected(s, "'_', as in the padding 1_1x0_2");
        atri_dims_push(high, atri_scan_int(s));
        if (interior) atri_dims_push(interior, atri_accept_joined(s, '_') ? atri_scan_int(s) : 0);
    } while (atri_accept_joined(s, 'x'));
}

static void scan_conv_padding(atri_scanner *s, atri_conv_padding *padding) {
    /* The third matches no word. It is there for the message. */
    static const char *const kinds[] = {[ATR_VALID] = "VALID", [ATR_SAME] = "SAME", "low_high pairs (1_1x0_2)", NULL};
    padding->kind = atri_is_digit(*s->at) || *s->at == '-' ? ATR_EXPLICIT : atri_scan_choice(s, kinds);
    if (padding->kind == ATR_EXPLICIT) scan_padding(s, &padding->low, &padding->high, NULL);
}

static int64_t entry(const atr_dims *list, int axis, int64_t fallback) {
    return list->count ? list->at[axis] : fallback;
}

/* {size=3x3 stride=2x2 pad=1_1x0_1} */
static void scan_window(atri_scanner *s, atri_window *window) {
    enum { SIZE, STRIDE, LOW, LHS, RHS, REVERSED, HIGH, LISTS };
    static const char *const keys[] = {"size", "stride", "pad", "lhs_dilate", "rhs_dilate", "rhs_reversal", NULL};
    atr_dims lists[LISTS] = {0};
    atri_expect(s, "{");
    while (!atri_accept(s, "}")) {
        int key = atri_scan_choice(s, keys);
        ATRI_REQUIRE(!lists[key].count, "the window's %s is given twice", keys[key]);
        atri_expect(s, "=");
        if (key == LOW) {
            scan_padding(s, &lists[LOW], &lists[HIGH], NULL);
            continue;
        }
        do atri_dims_push(&lists[key], atri_scan_int(s));
        while (atri_accept_joined(s, 'x'));
    }
    window->count = lists[SIZE].count;
    for (int key = 0; keys[key]; key++)
        ATRI_REQUIRE(!lists[key].count || lists[key].count == lists[SIZE].count,
                     "expected the window's %s to have %d entries, as its size has, given %d", keys[key],
                     lists[SIZE].count, lists[key].count);
    for (int i = 0; i < window->count; i++)
        window->at[i] = (atri_window_axis){lists[SIZE].at[i],
                                           entry(&lists[STRIDE], i, 1),
                                           entry(&lists[LOW], i, 0),
                                           entry(&lists[HIGH], i, 0),
                                           entry(&lists[LHS], i, 1),
                                           entry(&lists[RHS], i, 1),
                                           entry(&lists[REVERSED], i, 0) != 0};
}

void atri_scan_field(atri_scanner *s, const atri_field *field, atri_attrs *attrs) {
    void *to = (char *)attrs + field->offset;
    switch (field->kind) {
    case ATRI_FIELD_INT: *(int64_t *)to = atri_scan_int(s); break;
    case ATRI_FIELD_ENUM: *(int64_t *)to = atri_scan_choice(s, field->words); break;
    case ATRI_FIELD_DIMS:
        atri_expect(s, "{");
        *(atr_dims *)to = atri_scan_ints(s, "}");
        break;
    case ATRI_FIELD_SLICE: scan_slice(s, to); break;
    case ATRI_FIELD_PAD: scan_padding(s, &attrs->pad.low, &attrs->pad.high, &attrs->pad.interior); break;
    case ATRI_FIELD_WINDOW: scan_window(s, to); break;
    case ATRI_FIELD_LABELS: *(atri_labels *)to = scan_labels(s); break;
    case ATRI_FIELD_CONV_PADDING: scan_conv_padding(s, to); break;
    case ATRI_FIELD_NUMBER:
    case ATRI_FIELD_LITERAL:
    case ATRI_FIELD_BODY:
    case ATRI_FIELD_BRANCHES:
    case ATRI_FIELD_POINTER: ATRI_ASSERT(!"a field with a value of its own");
    }
}
