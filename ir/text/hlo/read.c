/* Reads one computation of HLO text. The field tables of ir/attrs.c say which attributes each op has. */
#include "ir/text/hlo/hlo.h"
#include "ir/text/literal.h"

#include <inttypes.h>
#include <string.h>

/* Attributes that change no value. */
static const char hints[] =
    "metadata sharding frontend_attributes backend_config control-predecessors parameter_replication statistics origin "
    "original_value indices_are_sorted unique_indices is_stable is_composite kind output_to_operand_aliasing";

typedef struct definition {
    atr_value value;
    const char *shape; /* in the text, with its layout */
} definition;

typedef struct computation {
    atri_map values;       /* a name, to its definition */
    atri_nodes parameters; /* in the order of the text */
    atr_value root, last;
} computation;

typedef struct instruction {
    atri_span name; /* of the op */
    atri_op op;
    const atri_composition *composition; /* in place of `op` */
    atr_value epsilon;
    const char *operand_shape; /* of the last operand, in the text */
    atri_nodes operands;
    ATRI_LIST(const atri_function *) bodies;
    atri_attrs attrs;
    atri_accuracy accuracy;
    uint32_t given; /* a bit for each field */
} instruction;

atri_span atri_hlo_read_name(atri_scanner *s, const char *what) {
    atri_accept(s, "%");
    return atri_scan_word(s, what);
}

static void check_shape(atri_scanner *s, const char *place, const atri_shape *declared, atr_value value) {
    if (declared != value->shape)
        ATRI_FAIL_AT(s, place, ATR_INVALID, "the shape is declared as %s, but is %s",
                     atri_shape_text(s->graph, declared), atri_shape_text(s->graph, value->shape));
}

/* XLA may print an operand's shape before its name. */
static const definition *read_operand(atri_scanner *s, const computation *c) {
    const char *start = s->at;
    const atri_shape *shape = *start == '(' || start[atri_peek_word(s).size] == '[' ? atri_scan_shape(s) : NULL;
    atri_span name = atri_hlo_read_name(s, "an operand");
    const definition *operand = atri_table_get(&c->values, name.at, name.size);
    if (!operand) ATRI_FAIL_AT(s, name.at, ATR_INVALID, "'%s' is not defined above", atri_show(s, name));
    if (shape) check_shape(s, start, shape, operand->value);
    return operand;
}

static atr_value read_constant(atri_scanner *s, const atri_shape *shape) {
    if (shape->type != ATR_TUPLE) return atri_scan_literal(s, shape, "{}");
    atr_value *items = ATRI_NEW(s->scratch, atr_value, shape->count);
    atri_expect(s, "(");
    for (int i = 0; i < shape->count; i++) {
        if (i) atri_expect(s, ",");
        items[i] = read_constant(s, shape->items[i]);
    }
    atri_expect(s, ")");
    return atr_tuple(s->graph, (atr_values){shape->count, items});
}

void atri_hlo_skip_value(atri_scanner *s) {
    if (*s->at == '"')
        atri_scan_string(s);
    else if (*s->at == '{')
        atri_skip_group(s);
    else
        atri_scan_word(s, "a value");
}

static void read_body(atri_hlo *r, instruction *in, int place) {
    while (in->bodies.count <= place) ATRI_PUSH(r->s->scratch, in->bodies, NULL);
    in->bodies.at[place] = atri_resolve(r->s, &r->symbols, atri_hlo_read_name(r->s, "a computation's name"));
}

static void read_field(atri_hlo *r, instruction *in, const atri_field *field) {
    atri_scanner *s = r->s;
    if (field->kind == ATRI_FIELD_BODY) {
        read_body(r, in, (int)field->offset);
    } else if (field->kind == ATRI_FIELD_BRANCHES) {
        atri_expect(s, "{");
        for (int i = 0; atri_more(s, "}", i); i++) read_body(r, in, i);
    } else if (field->kind == ATRI_FIELD_LITERAL) {
        in->epsilon = atri_scan_literal(s, atri_array(s->graph, ATR_F32, ATR_NO_DIMS), "{}");
    } else if (in->op == ATRI_COMPARE && field->optional && atri_span_in(atri_peek_word(s), "SIGNED UNSIGNED")) {
        atri_hlo_skip_value(s); /* the operands' type says as much */
    } else {
        atri_scan_field(s, field, &in->attrs);
    }
    /* To the verifier, an empty list would mean the default. */
    if (atri_ops[in->op].class == ATRI_FRONTEND && field->kind == ATRI_FIELD_DIMS)
        ATRI_REQUIRE(((const atr_dims *)((const char *)&in->attrs + field->offset))->count,
                     "expected %s with one entry for each spatial axis, given none", field->name);
}

/* The attributes that the instruction takes in text. For most, those are its op's fields. */
static const atri_field *fields_of(const instruction *in) {
    static const atri_field either[] = {
        {"true_computation", ATRI_FIELD_BODY, 0}, {"false_computation", ATRI_FIELD_BODY, 1}, {0}};
    static const atri_field fused[] = {{"calls", ATRI_FIELD_BODY, 0}, {0}}, none[] = {{0}};
    static const atri_field norm[] = {
        {"epsilon", ATRI_FIELD_LITERAL}, {"feature_index", ATRI_FIELD_INT, offsetof(atri_attrs, index)}, {0}};
    static const char *const generators[] = {"rng_default", "rng_three_fry", "rng_philox", NULL};
    static const atri_field random[] = {
        {"algorithm", ATRI_FIELD_ENUM, offsetof(atri_attrs, index), .words = generators}, {0}};
    const atri_field *const taken[] = {none, random, atri_ops[ATRI_REVERSE].fields, norm};
    if (in->composition) return taken[in->composition->takes];
    if (in->op == ATRI_CONDITIONAL && in->operands.count && atri_type(in->operands.at[0]) == ATR_PRED) return either;
    if (atri_ops[in->op].class == ATRI_LEAF && in->op != ATRI_IOTA) return none;
    return atri_span_is(in->name, "fusion") ? fused : atri_ops[in->op].fields;
}

static _Noreturn void refuse_attribute(atri_scanner *s, atri_span name, const atri_field *fields) {
    atri_text known = {.arena = s->scratch};
    for (const atri_field *field = fields; field->name; field++)
        atri_printf(&known, "%s%s", field == fields ? "" : ", ", field->name);
    atri_fail(ATR_INVALID, "unknown attribute '%s' (it takes %s)", atri_show(s, name),
              known.size ? known.chars : "none");
}

static void read_attributes(atri_hlo *r, instruction *in) {
    atri_scanner *s = r->s;
    const atri_field *fields = fields_of(in);
    atri_default_fields(in->op, &in->attrs);
    while (atri_accept(s, ",")) {
        atri_span name = atri_scan_word(s, "an attribute");
        atri_expect(s, "=");
        s->blame = name.at;
        int i = 0;
        while (fields[i].name && !atri_span_is(name, fields[i].name)) i++;
        if (atri_span_in(name, ATRI_ACCURACY_ATTRIBUTES) && !(in->composition && fields[i].name)) {
            const char *value = s->at;
            atri_hlo_skip_value(s);
            atri_note_accuracy(&in->accuracy, name, (atri_span){value, (size_t)(s->last - value)});
            continue;
        }
        if (!fields[i].name) {
            if (!atri_span_in(name, hints)) refuse_attribute(s, name, fields);
            const char *value = s->at;
            atri_hlo_skip_value(s);
            if (atri_span_is(name, "metadata")) s->graph->origin = atri_hlo_origin(r, value);
            continue;
        }
        ATRI_REQUIRE(!(in->given >> i & 1), "attribute '%s' is given twice", fields[i].name);
        in->given |= 1U << i;
        read_field(r, in, &fields[i]);
    }
    s->blame = in->name.at;
    for (int i = 0; fields[i].name; i++) {
        if (atri_span_is(atri_peek_word(s), fields[i].name) && s->at[strlen(fields[i].name)] == '=')
            atri_expected(s, "',' before an attribute");
        ATRI_REQUIRE(fields[i].optional || in->given >> i & 1, "attribute '%s' is missing", fields[i].name);
    }
}

static void read_op(atri_hlo *r, instruction *in) {
    atri_scanner *s = r->s;
    in->name = atri_scan_word(s, "an op");
    const atri_op_info *info = atri_table_get(&r->ops, in->name.at, in->name.size);
    if (info)
        in->op = (atri_op)(info - atri_ops);
    else
        in->composition = atri_find_composition(in->name);
    if (!info && !in->composition) atri_refuse_op(s, in->name);
    s->op = info ? info->name : in->composition->name;
}

static atr_value read_leaf(atri_scanner *s, computation *c, atri_op op, const atri_shape *shape) {
    if (op == ATRI_CONSTANT) return read_constant(s, shape);
    s->blame = s->at;
    int64_t number = atri_scan_int(s);
    ATRI_REQUIRE(number >= 0 && number < INT32_MAX, "expected a number from 0 on, given %" PRId64, number);
    ATRI_PUSH(s->scratch, c->parameters, atri_read_parameter(s, (int)number, shape));
    return c->parameters.at[c->parameters.count - 1];
}

static void read_operands(atri_scanner *s, const computation *c, instruction *in) {
    while (atri_more(s, ")", in->operands.count)) {
        const definition *operand = read_operand(s, c);
        ATRI_PUSH(s->scratch, in->operands, operand->value);
        in->operand_shape = operand->shape;
    }
}

static atr_value read_expression(atri_hlo *r, computation *c) {
    atri_scanner *s = r->s;
    const char *shape_at = s->at;
    instruction in = {0};
    atri_skip_shape(s); /* the op comes first, so that a message about the shape can name it */
    read_op(r, &in);
    atri_seek(s, shape_at);
    const atri_shape *shape = atri_scan_shape(s);
    atri_seek(s, in.name.at + in.name.size);
    atri_expect(s, "(");
    if (!in.composition && (in.op == ATRI_CONSTANT || in.op == ATRI_PARAMETER)) {
        atr_value leaf = read_leaf(s, c, in.op, shape);
        atri_expect(s, ")");
        read_attributes(r, &in);
        return leaf;
    }
    read_operands(s, c, &in);
    read_attributes(r, &in);
    atri_spec spec = {in.op, atri_values(in.operands), {in.bodies.count, in.bodies.at}, &in.attrs, shape};
    if (!in.composition) return atri_make_written(s, spec, in.accuracy);

    ATRI_REQUIRE(in.composition->takes != ATRI_TAKES_AXIS || in.attrs.axes.count == 1,
                 "expected one dimension, given %d", in.attrs.axes.count);
    atri_composed_attrs given = {in.epsilon, in.epsilon ? in.attrs.index : in.attrs.axes.at[0], in.attrs.index, shape};
    atr_value value = atri_compose(in.composition, spec.operands, given);
    if (atri_span_is(in.name, "bitcast")) value = atri_relayout(s, value, in.operand_shape, shape, shape_at);
    check_shape(s, shape_at, shape, value);
    return value;
}

static void read_instruction(atri_hlo *r, computation *c) {
    atri_scanner *s = r->s;
    const char *start = s->blame = s->statement = s->at;
    bool root = atri_accept_word(s, "ROOT");
    ATRI_REQUIRE(!root || !c->root, "a computation has only one ROOT");
    atri_span name = atri_hlo_read_name(s, "an instruction or '}'");
    ATRI_REQUIRE(!atri_table_get(&c->values, name.at, name.size), "'%s' is defined twice", atri_show(s, name));
    atri_expect(s, "=");
    definition *defined = ATRI_NEW(s->scratch, definition, 1);
    defined->shape = s->at;
    defined->value = c->last = atri_named(read_expression(r, c), name.at, name.size);
    atri_table_put(s->scratch, &c->values, name.at, name.size, defined);
    if (root) c->root = c->last;
    s->op = s->statement = NULL;
    s->graph->origin = NULL;
    s->blame = start;
}

static atr_values number_parameters(atri_scanner *s, atri_nodes given) {
    atr_value *ordered = ATRI_NEW(s->scratch, atr_value, given.count);
    ATRI_EACH (parameter, given) {
        int64_t number = (*parameter)->attrs->index;
        ATRI_REQUIRE(number < given.count, "expected parameters numbered 0 to %d, given parameter %" PRId64,
                     given.count - 1, number);
        ATRI_REQUIRE(!ordered[number], "parameter %" PRId64 " is defined twice", number);
        ordered[number] = *parameter;
    }
    return (atr_values){given.count, ordered};
}

/* (x: f32[2], y: f32[]) -> f32[2] */
static void check_signature(atri_scanner *s, atr_values parameters, atr_value root) {
    const char *start = s->at;
    int count = 0;
    if (!atri_accept(s, "(")) return;
    for (; atri_more(s, ")", count); count++) {
        atri_span name = atri_hlo_read_name(s, "a parameter's name");
        atri_expect(s, ":");
        const atri_shape *shape = atri_scan_shape(s);
        if (count < parameters.count) check_shape(s, name.at, shape, parameters.at[count]);
    }
    if (count != parameters.count)
        ATRI_FAIL_AT(s, start, ATR_INVALID, "the signature has %d parameters, but the computation has %d", count,
                     parameters.count);
    atri_expect(s, "->");
    start = s->at;
    check_shape(s, start, atri_scan_shape(s), root);
}

void atri_hlo_skip_signature(atri_scanner *s) {
    if (*s->at != '(') return;
    atri_skip_group(s);
    atri_expect(s, "->");
    atri_skip_shape(s);
}

const atri_function *atri_hlo_read_computation(void *context, const atri_symbol *symbol) {
    atri_hlo *r = context;
    atri_scanner *s = r->s;
    computation c = {0};
    atri_hlo_skip_signature(s);
    atri_expect(s, "{");
    while (!atri_accept(s, "}")) read_instruction(r, &c);
    s->blame = symbol->name.at;
    ATRI_REQUIRE(c.last, "computation '%s' has no instructions", atri_show(s, symbol->name));
    atr_values parameters = number_parameters(s, c.parameters);
    atr_value root = c.root ? c.root : c.last;
    const atri_function *function = atri_define(s->graph, parameters, root, atri_show(s, symbol->name));
    atri_seek(s, symbol->text);
    check_signature(s, parameters, root);
    return function;
}
