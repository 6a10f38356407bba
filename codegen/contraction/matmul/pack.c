/* Packing by copies where the source runs along its lines, and else by transposing squares in registers. */
#include "codegen/contraction/matmul/pack.h"

#include "codegen/contraction/tile.h"
#include "codegen/loops/access.h"
#include "support/integer.h"

typedef struct writer {
    atri_emitter *e;
    const atri_panels *p;
    atri_ptr from, to;
    int64_t lines;   /* of the squares at hand */
    atri_reg copied; /* the lines that a copy takes at once, with `lines` of them in each turn of its loop */
} writer;

/* Emits `body` for each whole piece of `size` in `count`, and again for the `last` few, if the count has those. */
static void for_pieces(writer w, atri_reg count, int64_t size, int64_t last, void (*body)(writer, atri_reg, int64_t)) {
    atri_reg pieces = count, rest = atri_take_digit(w.e, &pieces, size);
    ATRI_FOR (w.e, piece, atri_index(w.e, 0), pieces, 1) body(w, piece, size);
    if (!last) return;
    ATRI_IF (w.e, atri_compare(w.e, rest, ATR_NE, atri_index(w.e, 0))) body(w, pieces, last);
}

static void copy_piece(writer w, atri_reg panel, int64_t width) {
    atri_emitter *e = w.e;
    const atri_panels *p = w.p;
    atri_ptr from = atri_at(e, w.from, panel, p->width), to = atri_at(e, w.to, panel, p->panel_size);
    atri_reg channel = atri_step_by(e, p->channel, panel, p->width);
    atri_loader *loaders = ATRI_NEW(e->arena, atri_loader, ceil_div(width, p->lanes));
    for (int64_t i = 0; i < width; i += p->lanes)
        loaders[i / p->lanes] =
            atri_loader_for(e, p->prologue, atri_plus(e, channel, i), p->lanes, (int)min64(width - i, p->lanes));
    ATRI_FOR (e, line, atri_index(e, 0), w.copied, w.lines) {
        atri_ptr source = atri_at(e, from, line, p->line_stride), target = atri_at(e, to, line, p->packed_line);
        for (int64_t k = 0; k < w.lines; k++)
            for (int64_t i = 0; i < width; i += p->lanes)
                atri_store(e, atri_offset(e, target, k * p->packed_line + i),
                           atri_load_operand(e, loaders[i / p->lanes], atri_offset(e, source, k * p->line_stride + i),
                                             to.type));
    }
}

static void transpose_square(writer w, atri_reg square, int64_t count) {
    atri_emitter *e = w.e;
    int lanes = w.p->lanes;
    atri_ptr from = atri_at(e, w.from, square, lanes * w.p->stride);
    atri_reg place = atri_times(e, square, lanes), column = atri_take_digit(e, &place, w.p->width);
    atri_ptr to = atri_at(e, atri_at(e, w.to, place, w.p->panel_size), column, 1);
    atri_reg vectors[ATRI_MAX_LANES];
    for (int i = 0; i < lanes; i++)
        vectors[i] = i < count ? atri_load_as(e, atri_offset(e, from, i * w.p->stride), to.type, lanes, (int)w.lines)
                               : atri_zero(e, to.type, lanes);
    atri_transpose_vectors(e, vectors, lanes, (int)atr_type_size(to.type));
    for (int i = 0; i < w.lines; i++) atri_store(e, atri_offset(e, to, i * w.p->packed_line), vectors[i]);
}

static void transpose_lines(writer w, atri_reg square, int64_t lines) {
    w.from = atri_at(w.e, w.from, square, w.p->lanes);
    w.to = atri_at(w.e, w.to, square, w.p->lanes * w.p->packed_line);
    w.lines = lines;
    for_pieces(w, w.p->length, w.p->lanes, w.p->last_length % w.p->lanes, transpose_square);
}

static void copy_lines(atri_emitter *e, const atri_panels *p, atri_reg first, atri_reg count, int64_t unrolled) {
    writer w = {e,        p,    atri_at(e, p->from, first, p->line_stride), atri_at(e, p->to, first, p->packed_line),
                unrolled, count};
    for_pieces(w, p->length, p->width, p->last_length, copy_piece);
}

/* A copy takes several lines into one panel before it goes on to the next, so that it fills whole cache lines. */
void atri_pack_panels(atri_emitter *e, const atri_panels *p) {
    if (p->stride != 1) {
        for_pieces((writer){e, p, p->from, p->to}, p->lines, p->lanes, p->last_lines, transpose_lines);
        return;
    }
    atri_reg zero = atri_index(e, 0);
    if (p->prologue) {
        ATRI_FOR (e, line, zero, p->lines, ATRI_PROLOGUE_PIXELS)
            copy_lines(e, p, line, atri_lesser(e, atri_index(e, ATRI_PROLOGUE_PIXELS), atri_sub(e, p->lines, line)), 1);
        return;
    }
    int64_t together = p->width <= p->lanes ? 8 : p->width <= 2 * p->lanes ? 4 : 2; /* up to 8 vectors */
    atri_reg whole = atri_and(e, p->lines, atri_index(e, -together));
    ATRI_FOR (e, line, zero, whole, together) copy_lines(e, p, line, atri_index(e, together), together);
    copy_lines(e, p, whole, atri_sub(e, p->lines, whole), 1);
}
