/* Embeds atrous: builds a convolution and its two gradients, prints their lowered form, compiles them and runs them. */
#include <atrous.h>

#include <stdio.h>
#include <stdlib.h>

static void print_rows(const char *name, const float *values, int side) {
    printf("%s\n", name);
    for (int i = 0; i < side * side; i++) printf("%5g%s", values[i], i % side == side - 1 ? "\n" : "");
}

int main(void) {
    /* Build. No call needs a check: the graph keeps its first error for whatever takes it next. */
    atr_graph *graph = atr_graph_new();
    atr_value x = atr_parameter(graph, ATR_F32, ATR_DIMS(1, 4, 4, 1));
    atr_value w = atr_parameter(graph, ATR_F32, ATR_DIMS(3, 3, 1, 1));
    atr_value dy = atr_parameter(graph, ATR_F32, ATR_DIMS(1, 2, 2, 1));
    atr_value y = atr_conv(x, w, ATR_CONV(.strides = {2, 2}, .padding = ATR_SAME));
    atr_value gradients[2];
    atr_gradients(y, dy, ATR_VALUES(x, w), gradients);
    atr_return(graph, ATR_VALUES(y, gradients[0], gradients[1]));

    /* Compile. The program does not need the graph. */
    atr_error error;
    char *lowered = atr_print(graph, ATR_LOWERED, NULL, &error);
    atr_program *program = lowered ? atr_compile(graph, NULL, &error) : NULL;
    atr_graph_free(graph);
    if (lowered) puts(lowered);
    free(lowered);
    if (!program) {
        (void)fprintf(stderr, "%s\n", error.message);
        return EXIT_FAILURE;
    }

    /* Run. Every buffer is ours, the workspace too, and can serve any number of runs. */
    const float image[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16};
    const float filter[] = {1, 2, 3, 4, 5, 6, 7, 8, 9}, cotangent[] = {1, 2, 3, 4};
    float result[2 * 2], image_gradient[4 * 4], filter_gradient[3 * 3];
    void *workspace = malloc(atr_workspace_size(program, NULL));
    atr_status status = atr_run(program, (const void *[]){image, filter, cotangent},
                                (void *[]){result, image_gradient, filter_gradient}, workspace, NULL, &error);
    free(workspace);
    atr_program_free(program);
    if (status != ATR_OK) {
        (void)fprintf(stderr, "%s\n", error.message);
        return EXIT_FAILURE;
    }
    print_rows("y", result, 2);
    print_rows("dx", image_gradient, 4);
    print_rows("dw", filter_gradient, 3);
    return EXIT_SUCCESS;
}
