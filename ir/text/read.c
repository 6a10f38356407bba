/* What the two readers have in common. */
#include "ir/text/read.h"

#include "ir/build/build.h"

#include <string.h>
#include <strings.h>

void atri_declare(atri_scanner *s, atri_symbols *symbols, atri_span name, const char *text) {
    if (atri_table_get(&symbols->by_name, name.at, name.size))
        ATRI_FAIL_AT(s, name.at, ATR_INVALID, "computation '%s' is defined twice", atri_show(s, name));
    atri_symbol *symbol = ATRI_NEW(s->scratch, atri_symbol, 1);
    *symbol = (atri_symbol){.name = name, .text = text, .number = symbols->all.count + 1};
    atri_table_put(s->scratch, &symbols->by_name, name.at, name.size, symbol);
    ATRI_PUSH(s->scratch, symbols->all, symbol);
}

void atri_check_depth(atri_scanner *s, int depth, const char *what) {
    if (depth > ATRI_MAX_NESTING)
        ATRI_FAIL_AT(s, s->at, ATR_UNSUPPORTED, "%s nest past the limit of %d levels", what, ATRI_MAX_NESTING);
}

const atri_function *atri_resolve(atri_scanner *s, atri_symbols *symbols, atri_span name) {
    atri_symbol *symbol = atri_table_get(&symbols->by_name, name.at, name.size);
    if (!symbol) ATRI_FAIL_AT(s, name.at, ATR_INVALID, "computation '%s' is not defined", atri_show(s, name));
    if (symbol->function) return symbol->function;
    if (!symbol->text)
        ATRI_FAIL_AT(s, symbol->name.at, ATR_UNSUPPORTED, "function '%s' has no body in this module",
                     atri_show(s, name));
    if (symbol->reading)
        ATRI_FAIL_AT(s, name.at, symbols->may_recurse ? ATR_UNSUPPORTED : ATR_INVALID,
                     "computation '%s' calls itself, and recursion is not allowed", atri_show(s, name));
    atri_check_depth(s, ++symbols->depth, "computations");
    atri_scanner caller = *s;
    symbol->reading = true;
    const atri_origin *call = s->graph->origin;
    s->op = s->statement = NULL;
    s->function = symbol->number;
    s->graph->origin = NULL;
    s->blame = symbol->text;
    atri_seek(s, symbol->text);
    symbol->function = symbols->read(symbols->reader, symbol);
    symbols->depth--;
    *s = caller;
    s->graph->origin = call;
    return symbol->function;
}

const char *atri_list_symbols(atri_scanner *s, const atri_symbols *symbols) {
    enum { MOST = 8 };
    atri_text list = {.arena = s->scratch, .chars = "none"};
    for (int i = 0; i < symbols->all.count && i <= MOST; i++)
        atri_printf(&list, "%s%s", i ? ", " : "", i < MOST ? atri_show(s, symbols->all.at[i]->name) : "...");
    return list.chars;
}

const atri_function *atri_resolve_entry(atri_scanner *s, atri_symbols *symbols, const char *entry) {
    entry += *entry == '@' || *entry == '%';
    const atri_symbol *symbol = atri_table_get(&symbols->by_name, entry, strlen(entry));
    ATRI_REQUIRE(symbol, "there is no entry '%s': the module has %s", atri_show(s, (atri_span){entry, strlen(entry)}),
                 atri_list_symbols(s, symbols));
    return atri_resolve(s, symbols, symbol->name);
}

typedef struct search {
    atri_scanner *s;
    void *reader;
    const char *mark;
    const atri_origin *(*origin_at)(void *reader, const char *text);
    const atri_origin *found;
} search;

static void search_statement(void *context) {
    search *f = context;
    atri_scanner *s = f->s;
    for (atri_seek(s, s->statement); !atri_accept_word(s, f->mark);) {
        atri_skip_token(s);
        if (!*s->at || s->last + strcspn(s->last, "\r\n") < s->at) return;
    }
    atri_accept(s, "=");
    f->found = f->origin_at(f->reader, s->at);
}

void atri_read_with_origins(atri_scanner *s, void (*read)(void *reader), void *reader, const char *mark,
                            const atri_origin *(*origin_at)(void *reader, const char *text)) {
    atr_error error;
    s->has_origins = strstr(s->at, "loc(") || strstr(s->at, "metadata=");
    if (!atri_try(read, reader, &error)) return;
    atri_scanner failed = *s;
    search f = {s, reader, mark, origin_at};
    if (s->statement) atri_try(search_statement, &f, NULL);
    *s = failed;
    atri_blame(&error, f.found);
    atri_rethrow(&error);
}

/* Interning would merge the same op on the parameters of two functions, and lose one of its origins. So a parameter is
 * tagged with its function. Scalars and tuples are not: passes count on scalar bodies sharing their parameters, and
 * likewise a loop's condition and body. */
atr_value atri_read_parameter(const atri_scanner *s, int number, const atri_shape *shape) {
    int function = s->has_origins && shape->dims.count ? s->function : 0;
    return atri_make(
        s->graph,
        (atri_spec){ATRI_PARAMETER, .attrs = ATRI_ATTRS(.parameter = {number, .function = function}), .shape = shape});
}

static atr_value broadcast_like(atr_value operand, atr_value like) {
    return atri_rank(operand) || atri_type(operand) == ATR_TUPLE ? operand : atri_filled(operand, like->shape->dims);
}

/* Converts to a type that is at least as wide, but never from float to integer. The verifier refuses the rest. */
static atr_value promote(atr_value operand, atr_type type) {
    atr_type from = atri_type(operand);
    bool widens =
        atr_type_size(type) >= atr_type_size(from) && (atri_is(type, ATRI_FLOAT) || !atri_is(from, ATRI_FLOAT));
    return widens && from != ATR_TUPLE ? atri_as_type(operand, type) : operand;
}

/* The body takes one scalar for each operand but a scatter's indices, which are in the middle. */
static void promote_to_body(const atri_spec *spec, atr_value *operands) {
    atr_values parameters = spec->bodies.at[0]->parameters;
    int indices = spec->op == ATRI_SCATTER;
    if (spec->operands.count != parameters.count + indices) return;
    for (int i = 0; i < parameters.count; i++) {
        atr_value *operand = &operands[i < parameters.count / 2 ? i : i + indices];
        atr_type from = atri_type(*operand), to = atri_type(parameters.at[i]);
        if (atri_is(from, ATRI_FLOAT) == atri_is(to, ATRI_FLOAT)) *operand = promote(*operand, to);
    }
}

static bool mentions(atri_span text, const char *word) {
    for (size_t at = 0, size = strlen(word); at + size <= text.size; at++)
        if (!strncasecmp(text.at + at, word, size)) return true;
    return false;
}

void atri_note_accuracy(atri_accuracy *accuracy, atri_span name, atri_span value) {
    if (atri_span_is(name, "algorithm")) {
        accuracy->highest |= !mentions(value, "unset");
        accuracy->in_f64 |= mentions(value, "f64");
    } else if (atri_span_is(name, "result_accuracy")) {
        accuracy->in_f64 |= mentions(value, "highest") || mentions(value, "tolerance");
    } else {
        accuracy->highest |= mentions(value, "highest");
    }
}

static atr_value make_accurate(atri_scanner *s, atri_spec spec, atr_value *operands, atri_accuracy accuracy) {
    atr_value node = atri_make(s->graph, spec);
    bool widens = accuracy.in_f64 && atri_is(atri_type(node), ATRI_FLOAT) && spec.op != ATRI_BITCAST &&
                  (atri_class_of(node) == ATRI_ELEMENTWISE || atri_class_of(node) == ATRI_CONTRACTION);
    if (!accuracy.highest && !widens) return node;
    atri_attrs attrs = *spec.attrs;
    if (accuracy.highest && spec.op == ATRI_DOT) attrs.dot.precision = ATR_HIGHEST;
    if (accuracy.highest && spec.op == ATRI_CONVOLUTION) attrs.convolution.precision = ATR_HIGHEST;
    if (accuracy.highest && atri_class_of(node) == ATRI_FRONTEND) attrs.conv.precision = ATR_HIGHEST;
    spec.attrs = &attrs;
    if (!widens) return atri_make(s->graph, spec);
    for (int i = 0; i < spec.operands.count; i++)
        if (atri_is(atri_type(operands[i]), ATRI_FLOAT)) operands[i] = atri_as_type(operands[i], ATR_F64);
    spec.shape = atri_array(s->graph, ATR_F64, node->shape->dims);
    return atri_as_type(atri_make(s->graph, spec), atri_type(node));
}

atr_value atri_make_written(atri_scanner *s, atri_spec spec, atri_accuracy accuracy) {
    int count = spec.operands.count;
    atr_value *operands =
        (atr_value *)atri_copy(s->scratch, (const void *)spec.operands.at, (size_t)count * sizeof(atr_value));
    spec.operands.at = operands;
    if ((spec.op == ATRI_SELECT || spec.op == ATRI_CLAMP) && count == 3) {
        operands[0] = broadcast_like(operands[0], operands[1]);
        if (spec.op == ATRI_CLAMP) operands[2] = broadcast_like(operands[2], operands[1]);
    } else if (atri_ops[spec.op].class == ATRI_CONTRACTION && count == 2) {
        bool mixed = atri_type(operands[0]) != atri_type(operands[1]);
        for (int i = 0; mixed && i < count; i++) operands[i] = promote(operands[i], spec.shape->type);
    } else if ((spec.op == ATRI_REDUCE || spec.op == ATRI_REDUCE_WINDOW || spec.op == ATRI_SCATTER) &&
               spec.bodies.count) {
        promote_to_body(&spec, operands);
    }
    return make_accurate(s, spec, operands, accuracy);
}

void atri_scan_range(atri_scanner *s, atri_slice *slice) {
    atri_dims_push(&slice->starts, atri_scan_int(s));
    atri_expect(s, ":");
    atri_dims_push(&slice->limits, atri_scan_int(s));
    atri_dims_push(&slice->strides, atri_accept(s, ":") ? atri_scan_int(s) : 1);
}

void atri_default_fields(atri_op op, atri_attrs *attrs) {
    for (const atri_field *field = atri_ops[op].fields; field->name; field++)
        if (field->fallback) memcpy((char *)attrs + field->offset, &field->fallback, sizeof field->fallback);
}

static const char foreign_ops[] =
    "add-dependency after-all all-gather all-gather-done all-gather-start all-reduce all-reduce-done all-reduce-start "
    "all-to-all async-done async-start async-update cholesky collective-broadcast collective-permute "
    "collective-permute-done collective-permute-start complex copy-done copy-start create-token cross-replica-sum "
    "custom-call domain dynamic-broadcast-in-dim dynamic-conv dynamic-gather dynamic-iota dynamic-pad dynamic-reshape "
    "compute-reshape-shape cstr-reshapable einsum fft get-dimension-size infeed map outfeed partition-id "
    "ragged-all-to-all ragged-dot real-dynamic-slice "
    "recv recv-done reduce-scatter replica-id rng rng-get-and-update-state scaled-dot scan send send-done "
    "stochastic-convert torch-index-select triangular-solve unary-einsum uniform-dequantize uniform-quantize";

/* StableHLO's names are HLO's with a dialect and underscores. Any name in another dialect may be right. */
static bool is_foreign(char *name) {
    static const char dialect[] = "stablehlo.";
    if (strncmp(name, dialect, strlen(dialect)) != 0)
        return strchr(name, '.') || atri_span_in((atri_span){name, strlen(name)}, foreign_ops);
    name += strlen(dialect);
    for (char *c = name; *c; c++)
        if (*c == '_') *c = '-';
    return atri_span_in((atri_span){name, strlen(name)}, foreign_ops);
}

void atri_refuse_op(atri_scanner *s, atri_span name) {
    const char *shown = atri_show(s, name);
    s->op = NULL;
    s->blame = name.at;
    if (is_foreign(atri_format(s->scratch, "%s", shown))) atri_fail(ATR_UNSUPPORTED, "op '%s' is not supported", shown);
    atri_fail(ATR_INVALID, "unknown op '%s'", shown);
}

void atri_refuse_type(atri_scanner *s, atri_span name) {
    bool tiny_float = name.size > 3 && name.at[0] == 'f' && atri_is_digit(name.at[1]) && (name.at[2] | 0x20) == 'e';
    const char *width = name.at + (*name.at == 's' || *name.at == 'u');
    bool mlir_integer = *width == 'i' && atri_is_digit(width[1]), of_dialect = memchr(name.at, '.', name.size);
    s->blame = name.at;
    if (tiny_float || mlir_integer || of_dialect ||
        atri_span_in(name, "c64 c128 complex s1 s2 s4 u1 u2 u4 tf32 f80 f128 index token opaque memref vector none"))
        atri_fail(ATR_UNSUPPORTED, "type '%s' is not supported", atri_show(s, name));
    atri_fail(ATR_INVALID, "unknown type '%s'", atri_show(s, name));
}

void atri_refuse_dynamic(atri_scanner *s) {
    if (*s->at == '?' || *s->at == '*' || (s->at[0] == '<' && s->at[1] == '='))
        ATRI_FAIL_AT(s, s->at, ATR_UNSUPPORTED, "dynamic shapes are not supported: export with fixed sizes");
}
