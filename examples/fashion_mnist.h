/* Fashion-MNIST: pictures of ten kinds of clothing, by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando Research
 * (https://github.com/zalandoresearch/fashion-mnist, MIT licence). Debian packages it as dataset-fashion-mnist. */
#ifndef FASHION_MNIST_H
#define FASHION_MNIST_H

#include <stdbool.h>
#include <stdint.h>

#define FASHION_MNIST_FOLDER "/usr/share/datasets/fashion-mnist"

enum { SIDE = 28, CLASSES = 10, TRAINING_IMAGES = 60000, TEST_IMAGES = 10000 };

typedef uint8_t image[SIDE * SIDE];

/* Reads the part "train" or "t10k", which has `count` images. If it cannot, it prints why and returns false. */
bool read_fashion_mnist(const char *folder, const char *part, int count, image *images, uint8_t *labels);

#endif
