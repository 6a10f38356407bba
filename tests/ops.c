/* Each op on both engines, against the values that are written out in tests/ops/values.txt. */
#include "ir/attrs.h"
#include "ir/scalar.h"
#include "tests/support/harness.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static paths cases;

typedef struct literals {
    int count;
    const char *shapes[8], *values[8];
} literals;

/* Reads "s32[2] {1, 2} | f32[] 3". */
static literals split(char *text) {
    literals all = {0};
    for (char *part; text && (part = strsep(&text, "|")); all.count++) {
        part += strspn(part, " ");
        all.shapes[all.count] = strsep(&part, " ");
        all.values[all.count] = part;
    }
    return all;
}

static const char *tuple_shape(const literals *all) {
    atri_text text = {.arena = &test_arena};
    for (int i = 0; i < all->count; i++) atri_printf(&text, "%s%s", i ? ", " : "", all->shapes[i]);
    return atri_format(&test_arena, "(%s)", text.chars);
}

static tensors tensors_of(const literals *all) {
    if (!all->count) return (tensors){0};
    atri_text text = {.arena = &test_arena};
    atri_printf(&text, "HloModule values\nENTRY main {\n");
    for (int i = 0; i < all->count; i++)
        atri_printf(&text, "%c = %s constant(%s)\n", 'a' + i, all->shapes[i], all->values[i]);
    atri_printf(&text, "ROOT all = %s tuple(%.*s)\n}\n", tuple_shape(all), 3 * all->count - 2,
                "a, b, c, d, e, f, g, h");
    return evaluate(parse(text.chars), (tensors){0});
}

static atr_graph *graph_of(const char *op, const literals *operands, const literals *results) {
    atri_text text = {.arena = &test_arena};
    atri_printf(&text, "%s\nENTRY main {\n", read_file("tests/ops/bodies.hlo", NULL));
    for (int i = 0; i < operands->count; i++)
        atri_printf(&text, "%c = %s parameter(%d)\n", 'a' + i, operands->shapes[i], i);
    atri_printf(&text, "ROOT result = %s %s\n}\n", results->count > 1 ? tuple_shape(results) : results->shapes[0], op);
    return parse(text.chars);
}

/* Any NaN will do for another. With `roughly`, a value is given to six digits. */
static void assert_values(const char *what, tensors got, tensors wanted, bool roughly) {
    for (int r = 0; r < wanted.count; r++) {
        atr_type type = wanted.shapes[r].type;
        for (size_t at = 0, size = atr_type_size(type); at < wanted.shapes[r].bytes; at += size) {
            char *element = (char *)got.at[r] + at, *literal = (char *)wanted.at[r] + at;
            double a = atri_read_double(type, element), b = atri_read_double(type, literal);
            if ((isnan(a) && isnan(b)) || (roughly && fabs(a - b) / fabs(b) < 1e-5)) memcpy(element, literal, size);
        }
    }
    assert_same_bits(what, got, wanted);
}

START_TEST(gives_the_written_values) {
    char *line = atri_format(&test_arena, "%s", cases.at[_i]);
    char *arrow = strstr(line, " => ") ? strstr(line, " => ") : strstr(line, " ~> ");
    ck_assert_ptr_nonnull(arrow);
    *arrow = '\0';
    const char *op = strsep(&line, "|");
    literals operands = split(line), results = split(arrow + 3);
    const atr_graph *graph = graph_of(op, &operands, &results);
    tensors arguments = tensors_of(&operands), wanted = tensors_of(&results);
    bool roughly = arrow[1] == '~';
    assert_values(atri_format(&test_arena, "evaluated %s", op), evaluate(graph, arguments), wanted, roughly);
    assert_values(atri_format(&test_arena, "compiled %s", op), run(compile(graph, NULL), arguments), wanted, roughly);
}
END_TEST

START_TEST(covers_every_op) {
    /* Every case has parameters and constants, and a loop takes tuples apart. The frontend ops have their own suite. */
    for (atri_op op = ATRI_IOTA; op <= ATRI_STOP_GRADIENT; op++) {
        const char *call = atri_format(&test_arena, "%s(", atri_ops[op].hlo);
        bool found = op == ATRI_TUPLE_ELEMENT;
        ATRI_EACH (line, cases) found = found || !strncmp(*line, call, strlen(call));
        ck_assert_msg(found, "no case for %s", atri_ops[op].name);
    }
}
END_TEST

static void add(TCase *tests) {
    FILE *file = fopen("tests/ops/values.txt", "r");
    for (char line[1000]; file && fgets(line, sizeof line, file);)
        if (!strchr("#\n", line[0])) ATRI_PUSH(&test_arena, cases, atri_format(&test_arena, "%s", line));
    if (file) (void)fclose(file);
    tcase_add_loop_test(tests, gives_the_written_values, 0, cases.count);
    tcase_add_test(tests, covers_every_op);
}

int main(void) { return run_suite("ops", add); }
