/* Trains a small convolutional network on Fashion-MNIST. We write the forward pass, and atrous derives the rest.
 *
 *     train [STEPS [BATCH [FOLDER]]]
 *     mpirun -n 2 train-mpi [STEPS [BATCH [FOLDER]]]
 *
 * With MPI, each rank takes BATCH images in each step, and the ranks sum their gradients. */
#include "fashion_mnist.h"

#include <atrous.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

enum { MAX_TENSORS = 16, MAX_WEIGHTS = 1 << 19, MAX_BATCH = 1024, TEST_BATCH = 100, REPORTS = 10 };

static int rank = 0, ranks = 1;
static unsigned short seed[3] = {1, 2, 3}; /* the same on every rank, so all agree on the weights and the order */
static atr_error error;

static void require(bool ok) {
    if (ok) return;
    (void)fprintf(stderr, "%s\n", error.message);
    exit(EXIT_FAILURE);
}

/* ---- The network ---- */

/* All tensors of weights lie end to end, so that the optimizer and MPI each see one vector. */
static float weights[MAX_WEIGHTS], gradients[MAX_WEIGHTS];

/* A graph whose parameters are the images, then the tensors of weights. */
typedef struct network {
    atr_graph *graph;
    atr_value logits, tensors[MAX_TENSORS];
    int count;
    int64_t starts[MAX_TENSORS + 1]; /* in `weights` */
} network;

static atr_value weight(network *net, atr_dims dims) {
    atr_value tensor = atr_parameter(net->graph, ATR_F32, dims);
    net->starts[net->count + 1] = net->starts[net->count] + (int64_t)(atr_shape_of(tensor).bytes / sizeof(float));
    net->tensors[net->count++] = tensor;
    return tensor;
}

/* Arithmetic broadcasts as in NumPy, so a vector is added along the last axis. */
static atr_value biased(network *net, atr_value x, int features) { return atr_add(x, weight(net, ATR_DIMS(features))); }

static network build_network(int batch) {
    const atr_conv_options *same = ATR_CONV(.padding = ATR_SAME),
                           *halve = ATR_CONV(.strides = {2, 2}, .padding = ATR_SAME);
    network net = {atr_graph_new()};
    atr_value x = atr_convert(atr_parameter(net.graph, ATR_U8, ATR_DIMS(batch, SIDE, SIDE, 1)), ATR_F32);
    x = atr_sub(atr_div(x, atr_scalar(net.graph, ATR_F32, 128)), atr_scalar(net.graph, ATR_F32, 0.5));

    x = atr_relu(biased(&net, atr_conv(x, weight(&net, ATR_DIMS(3, 3, 1, 16)), same), 16));   /* 28 x 28 */
    x = atr_relu(biased(&net, atr_conv(x, weight(&net, ATR_DIMS(3, 3, 16, 64)), halve), 64)); /* 14 x 14 */
    atr_value y = atr_depthwise_conv(x, weight(&net, ATR_DIMS(3, 3, 64, 1)), same);
    x = atr_relu(atr_add(x, biased(&net, atr_conv(y, weight(&net, ATR_DIMS(1, 1, 64, 64)), same), 64)));
    x = atr_relu(biased(&net, atr_conv(x, weight(&net, ATR_DIMS(3, 3, 64, 48)), halve), 48)); /* 7 x 7 */

    x = atr_reshape(x, ATR_DIMS(batch, 7 * 7 * 48));
    x = atr_relu(biased(&net, atr_dot(x, weight(&net, ATR_DIMS(7 * 7 * 48, 128)), NULL), 128));
    net.logits = biased(&net, atr_dot(x, weight(&net, ATR_DIMS(128, CLASSES)), NULL), CLASSES);
    return net;
}

/* Biases start at zero, and the rest with a variance of one over the number of their inputs. */
static void initialize(const network *net) {
    for (int t = 0; t < net->count; t++) {
        atr_dims dims = atr_shape_of(net->tensors[t]).dims;
        double inputs = (double)(net->starts[t + 1] - net->starts[t]) / (double)dims.at[dims.count - 1];
        for (int64_t i = net->starts[t]; i < net->starts[t + 1] && dims.count > 1; i++)
            weights[i] = (float)((2 * erand48(seed) - 1) * sqrt(3 / inputs));
    }
}

/* ---- Three programs: the gradients, the update and the test ---- */

typedef struct call {
    atr_program *program;
    void *workspace;
    const void *arguments[MAX_TENSORS + 2];
    void *results[MAX_TENSORS + 1];
} call;

static void compile(call *c, atr_graph *graph, const atr_options *options) {
    c->program = atr_compile(graph, options, &error);
    atr_graph_free(graph);
    require(c->program);
    c->workspace = malloc(atr_workspace_size(c->program, NULL));
}

static void run(const call *c) {
    require(atr_run(c->program, c->arguments, c->results, c->workspace, NULL, &error) == ATR_OK);
}

static void release(const call *c) {
    atr_program_free(c->program);
    free(c->workspace);
}

/* (images, weights..., labels) -> (loss, gradients...). The loss is this rank's part of the mean over all ranks. */
static call compile_gradients(const network *net, int batch, image *images, const uint8_t *labels, float *loss) {
    atr_value losses = atr_softmax_cross_entropy(net->logits, atr_parameter(net->graph, ATR_U8, ATR_DIMS(batch)));
    atr_value results[1 + MAX_TENSORS];
    results[0] = atr_div(atr_sum(losses, ATR_DIMS(0)), atr_scalar(net->graph, ATR_F32, batch * ranks));
    atr_gradients(results[0], NULL, (atr_values){net->count, net->tensors}, results + 1);
    atr_return(net->graph, (atr_values){1 + net->count, results});

    call c = {.arguments = {images}};
    c.results[0] = loss;
    for (int t = 0; t < net->count; t++) {
        c.arguments[1 + t] = weights + net->starts[t];
        c.results[1 + t] = gradients + net->starts[t];
    }
    c.arguments[1 + net->count] = labels;
    compile(&c, net->graph, NULL);
    return c;
}

static atr_value blend(atr_graph *graph, atr_value old, double kept, atr_value next) {
    return atr_add(next, atr_mul(atr_sub(old, next), atr_scalar(graph, ATR_F32, kept)));
}

/* Adam. Each result is paired with a parameter, and so may overwrite it. */
static call compile_update(int64_t count, const float *rate) {
    static float means[MAX_WEIGHTS], squares[MAX_WEIGHTS];
    atr_graph *graph = atr_graph_new();
    atr_value p[4];
    for (int i = 0; i < 4; i++) p[i] = atr_parameter(graph, ATR_F32, ATR_DIMS(count));
    atr_value mean = blend(graph, p[1], 0.9, p[3]), square = blend(graph, p[2], 0.99, atr_square(p[3]));
    atr_value step = atr_div(mean, atr_add(atr_sqrt(square), atr_scalar(graph, ATR_F32, 1e-6)));
    atr_return(graph,
               ATR_VALUES(atr_sub(p[0], atr_mul(step, atr_parameter(graph, ATR_F32, ATR_NO_DIMS))), mean, square));

    call c = {.arguments = {weights, means, squares, gradients, rate}, .results = {weights, means, squares}};
    compile(&c, graph, ATR_OPTIONS(.pairs = (atr_pair[]){{0, 0}, {1, 1}, {2, 2}}, .pair_count = 3));
    return c;
}

static double test_accuracy(image *images, const uint8_t *labels) {
    network net = build_network(TEST_BATCH);
    atr_return(net.graph, ATR_VALUES(atr_tuple_element(atr_top_k(net.logits, 1), 1)));
    int32_t guesses[TEST_BATCH] = {0}, right = 0;
    call c = {.results = {guesses}};
    for (int t = 0; t < net.count; t++) c.arguments[1 + t] = weights + net.starts[t];
    compile(&c, net.graph, NULL);
    for (int first = 0; first < TEST_IMAGES; first += TEST_BATCH) {
        c.arguments[0] = images[first];
        run(&c);
        for (int i = 0; i < TEST_BATCH; i++) right += guesses[i] == labels[first + i];
    }
    release(&c);
    return 100.0 * right / TEST_IMAGES;
}

/* ---- Training ---- */

/* Draws each training image once in every epoch, in a new order. */
static int draw(void) {
    static int order[TRAINING_IMAGES], left;
    for (int i = 0; i < TRAINING_IMAGES && !left; i++) order[i] = i;
    if (!left) left = TRAINING_IMAGES;
    int place = (int)(erand48(seed) * left), drawn = order[place];
    order[place] = order[--left];
    return drawn;
}

static void train(int steps, int batch, image *images, const uint8_t *labels) {
    static image batch_images[MAX_BATCH];
    static uint8_t batch_labels[MAX_BATCH];
    float loss = 0, rate = 0;
    network net = build_network(batch);
    initialize(&net);
    call differentiate = compile_gradients(&net, batch, batch_images, batch_labels, &loss);
    call update = compile_update(net.starts[net.count], &rate);

    time_t start = time(NULL);
    double recent = 0;
    for (int step = 1, reported = 0; step <= steps; step++) {
        for (int i = 0; i < batch * ranks; i++) {
            int drawn = draw();
            if (i / batch != rank) continue;
            memcpy(batch_images[i % batch], images[drawn], sizeof(image));
            batch_labels[i % batch] = labels[drawn];
        }
        run(&differentiate);
#ifdef WITH_MPI
        MPI_Allreduce(MPI_IN_PLACE, gradients, (int)net.starts[net.count], MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
        MPI_Allreduce(MPI_IN_PLACE, &loss, 1, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
#endif
        /* The rate rises for the first tenth of the steps, and then falls to nothing. */
        double progress = step / (steps + 1.0);
        rate = (float)(0.003 * fmin(10 * progress, (1 - progress) / 0.9));
        run(&update);

        recent += loss;
        if (rank != 0 || (step < steps && step - reported < steps / REPORTS)) continue;
        printf("step %5d of %d   %3.0f s   loss %.6f\n", step, steps, difftime(time(NULL), start),
               recent / (step - reported));
        (void)fflush(stdout);
        reported = step;
        recent = 0;
    }
    release(&differentiate);
    release(&update);
}

/* Returns 0 unless the text is a number from 1 to `most`. */
static int number(const char *text, int most) {
    char *end;
    long value = strtol(text, &end, 10);
    return *end || value < 1 || value > most ? 0 : (int)value;
}

int main(int argc, char **argv) {
    static image images[TRAINING_IMAGES], test_images[TEST_IMAGES];
    static uint8_t labels[TRAINING_IMAGES], test_labels[TEST_IMAGES];
    int steps = argc > 1 ? number(argv[1], 1 << 30) : 3000, batch = argc > 2 ? number(argv[2], MAX_BATCH) : 64;
    const char *folder = argc > 3 ? argv[3] : FASHION_MNIST_FOLDER;
    if (!steps || !batch || argc > 4) {
        (void)fprintf(stderr, "usage: %s [STEPS [BATCH [FOLDER]]], with a batch of at most %d\n", argv[0], MAX_BATCH);
        return 2;
    }
    if (!read_fashion_mnist(folder, "train", TRAINING_IMAGES, images, labels) ||
        !read_fashion_mnist(folder, "t10k", TEST_IMAGES, test_images, test_labels))
        return EXIT_FAILURE;

#ifdef WITH_MPI
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
#endif
    train(steps, batch, images, labels);
#ifdef WITH_MPI
    MPI_Finalize();
#endif
    if (rank == 0) printf("test accuracy %.2f%%\n", test_accuracy(test_images, test_labels));
    return EXIT_SUCCESS;
}
