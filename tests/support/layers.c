/* A layer's passes as a graph. */
#include "tests/support/layers.h"

#include "ir/dims.h"
#include "tests/support/harness.h"

atr_graph *layer_graph(layer l, int passes) {
    atr_graph *graph = new_graph();
    atr_type type = l.type ? l.type : ATR_F32;
    atr_dims x_dims = {1, {l.batch}}, w_dims = {0};
    l.options.size = sizeof l.options;
    if (l.options.channels_first) x_dims.at[x_dims.count++] = l.in;
    for (int i = 0; i < 3 && l.size[i]; i++) {
        x_dims.at[x_dims.count++] = l.size[i];
        w_dims.at[w_dims.count++] = l.kernel[i];
    }
    if (!l.options.channels_first) x_dims.at[x_dims.count++] = l.in;
    w_dims.at[w_dims.count++] = l.in / max64(l.options.groups, 1);
    w_dims.at[w_dims.count++] = l.out;

    int rank = w_dims.count - 2;
    atr_dims stored = atri_dims_join(ATR_DIMS(rank + 1, rank), atri_dims_range(0, rank));
    atr_value x = atr_parameter(graph, type, x_dims);
    atr_value w = atr_parameter(graph, type, l.taps_last ? atri_dims_pick(&w_dims, &stored) : w_dims);
    if (l.taps_last) w = atr_transpose(w, atri_dims_inverse(&stored));
    atr_value y = atr_conv(x, w, &l.options), dy = atr_parameter(graph, type, atr_shape_of(y).dims), results[3];
    int count = 0;
    if (passes & FORWARD) results[count++] = y;
    if (passes & INPUT_GRADIENT) results[count++] = atr_conv_backprop_input(w, dy, x_dims, &l.options);
    if (passes & FILTER_GRADIENT) results[count++] = atr_conv_backprop_filter(x, dy, w_dims, &l.options);
    if (passes & FILTER_GRADIENT && l.taps_last) results[count - 1] = atr_transpose(results[count - 1], stored);
    atr_return(graph, (atr_values){count, results});
    return graph;
}
