/* The matrix products of a block, one for each point. */
#include "codegen/contraction/winograd/writer.h"

atri_reg atri_winograd_rows_multiplied(atri_emitter *e, const schedule *s, atri_reg rows) {
    if (!atri_winograd_pads_rows(s)) return rows;
    rows = atri_plus(e, rows, s->tile.rows - 1);
    atri_take_digit(e, &rows, s->tile.rows);
    return atri_times(e, rows, s->tile.rows);
}

typedef struct products {
    const writer *w;
    block b;
    atri_reg accumulate, ins, outs;
    atri_reg first_point, end_point;
} products;

static atri_product product_of(atri_emitter *e, const products *all, atri_reg point) {
    const schedule *s = all->w->s;
    const atri_winograd_layout *at = &all->w->at;
    bool for_filter = s->c.for_filter;
    int64_t width = atri_tile_width(s->tile),
            columns = round_up(s->c.out % s->block_out ? s->c.out % s->block_out : s->block_out, s->c.lanes);
    atri_ptr x = atri_at(e, all->b.x, point, at->x_point), w = atri_at(e, all->b.w, point, at->w_point);
    atri_ptr y = atri_at(e, all->b.y, point, at->y_point);
    atri_product p = {
        .tile = s->tile,
        .rows = for_filter ? all->ins : atri_winograd_rows_multiplied(e, s, all->b.tiles),
        .columns = all->outs,
        .last_rows = (int)(for_filter                   ? (s->c.in % s->block_in ? s->c.in : s->block_in) % s->tile.rows
                           : atri_winograd_pads_rows(s) ? 0
                                                        : s->tiles % s->tile.rows),
        .last_columns = (int)(columns % width),
        .depth = for_filter ? all->b.tiles : all->ins,
        .depth_multiple = for_filter ? 1 : gcd64(s->block_in, s->c.in),
        .accumulate = all->accumulate,
        .a = x,
        .a_row = for_filter ? 1 : at->x_row,
        .a_step = for_filter ? at->x_row : 1,
        .b = for_filter ? y : w,
        .b_panel = for_filter ? width : width * s->block_in,
        .b_step = for_filter ? at->y_row : width,
        .c = for_filter ? w : y,
        .c_row = at->y_row,
    };
    return p;
}

static int64_t amx_points(const writer *w) { return w->s->uses_amx ? w->at.points - 1 : 0; }

static void multiply_in_vectors(atri_emitter *e, const void *context) {
    const products *all = context;
    writer w = *all->w;
    w.e = e;
    ATRI_FOR (e, point, atri_plus(e, all->first_point, amx_points(&w)), all->end_point, 1) {
        atri_product p = product_of(e, all, point);
        atri_enqueue_for_point(&w, &all->b, point, &p, false);
        atri_emit_product(e, &p);
        atri_drain_queue(e, &p.queue); /* a short block has too few slots */
    }
}

void atri_winograd_multiply(const writer *w, const block *b, atri_reg accumulate) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    products all = {w,
                    *b,
                    accumulate,
                    ins_of(w, b),
                    atri_block_size(e, b->out, round_up(s->block_out, s->c.lanes), round_up(s->c.out, s->c.lanes)),
                    w->first_point,
                    w->end_point};
    ATRI_RANGE (e, point, amx_points(w)) {
        atri_product p = product_of(e, &all, point);
        atri_enqueue_for_point(w, b, point, &p, true);
        atri_emit_amx_product(e, &p, atri_winograd_sizes(w->s, w->s->block_tiles),
                              atri_scratch(e, w->at.packed, ATR_U8));
    }
    /* Inline, LLVM would keep the transforms' constants in registers throughout, and spill the sums. */
    lookahead *ahead = &all.b.ahead;
    atri_reg *uses[] = {&all.b.tiles,        &all.b.x.address,        &all.b.w.address,
                        &all.b.y.address,    &all.accumulate,         &all.ins,
                        &all.outs,           &all.first_point,        &all.end_point,
                        &all.b.turn,         &ahead->runs[0].address, &ahead->runs[1].address,
                        &ahead->wanted[0],   &ahead->wanted[1],       &ahead->filter.address,
                        &ahead->wants_filter};
    atri_emit_apart(e, NULL, ATRI_LENGTH(uses), uses, multiply_in_vectors, &all);
}
