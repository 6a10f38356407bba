/* Reads a StableHLO module: finds its functions first, since they come in any order, and then reads each. */
#include "ir/text/stablehlo/stablehlo.h"

#include <string.h>

typedef struct module {
    atri_mlir reader;
    const char *entry;
    atri_span last_public;
    int public_count;
} module;

/* A generic function's arguments are those of its region. A pretty one declares them, and its results. */
static const atri_function *read_function(void *context, const atri_symbol *symbol) {
    atri_mlir *m = context;
    atri_scanner *s = m->s;
    atri_region region = {0};
    atri_shapes results = {0};
    bool pretty = *s->at == '(';
    if (pretty) {
        atri_scan_arguments(s, &region);
        if (atri_accept(s, "->")) results = atri_scan_result_types(s);
        while (atri_accept(s, ",")) ATRI_PUSH(s->scratch, results, atri_scan_type(s)); /* as the specification has it */
        if (atri_accept_word(s, "attributes")) atri_scan_dictionary(s, &(atri_attributes){0});
    }
    atri_scan_region(m, &region);
    s->blame = symbol->name.at;
    if (pretty) atri_check_types(s, "result", atri_values(region.results), results);
    atr_value root = atri_pack(s->graph, atri_values(region.results));
    return atri_define(s->graph, atri_values(region.parameters), root, atri_show(s, symbol->name));
}

static void declare(module *m, atri_span name, const char *text, bool is_public) {
    atri_declare(m->reader.s, &m->reader.symbols, name, text);
    if (is_public) m->last_public = name;
    m->public_count += is_public;
}

static void skip(atri_scanner *s, char open) {
    if (*s->at != open) atri_expected(s, atri_format(s->scratch, "'%c'", open));
    atri_skip_group(s);
}

static void declare_pretty(module *m) {
    atri_scanner *s = m->reader.s;
    bool is_public = !atri_accept_word(s, "private") && !atri_accept_word(s, "nested");
    atri_accept_word(s, "public");
    atri_span name = atri_scan_symbol(s);
    const char *text = s->at;
    skip(s, '(');
    if (atri_accept(s, "->")) {
        do atri_skip_alias_value(s);
        while (atri_accept(s, ","));
    }
    if (atri_accept_word(s, "attributes")) skip(s, '{');
    bool has_body = is_public || *s->at == '{';
    declare(m, name, has_body ? text : NULL, is_public);
    if (has_body) skip(s, '{');
}

/* Reads what a generic op with no operands has before its regions. */
static void open_generic(atri_scanner *s, atri_attributes *attributes) {
    skip(s, '(');
    if (!atri_accept(s, "<")) return;
    atri_scan_dictionary(s, attributes);
    atri_expect(s, ">");
}

static void close_generic(atri_scanner *s, atri_attributes *attributes) {
    atri_scan_dictionary(s, attributes);
    atri_expect(s, ":");
    skip(s, '(');
    atri_expect(s, "->");
    skip(s, '(');
}

/* The string that an attribute holds, or an empty one. */
static atri_span string_of(const atri_scanner *s, atri_attributes attributes, const char *name, const char *otherwise) {
    atri_scanner aside = *s;
    return atri_visit(&aside, attributes, name) ? atri_scan_string(&aside) : (atri_span){otherwise, 0};
}

static void declare_generic(module *m) {
    atri_scanner *s = m->reader.s;
    atri_attributes attributes = {0};
    open_generic(s, &attributes);
    atri_expect(s, "(");
    const char *region = s->at;
    atri_scanner inside = *s;
    skip(s, '{');
    atri_seek(&inside, region + 1);
    atri_expect(s, ")");
    close_generic(s, &attributes);
    atri_span visibility = string_of(s, attributes, "sym_visibility", region);
    atri_span name = string_of(s, attributes, "sym_name", region);
    declare(m, name, *inside.at == '}' ? NULL : region, !visibility.size || atri_span_is(visibility, "public"));
}

static void read_item(module *m) {
    atri_scanner *s = m->reader.s;
    atri_attributes unused = {0};
    s->blame = s->at;
    if (atri_accept_word(s, "func.func") || atri_accept_word(s, "stablehlo.func")) {
        declare_pretty(m);
    } else if (atri_accept(s, "\"func.func\"")) {
        declare_generic(m);
    } else if (atri_accept_word(s, "sdy.mesh")) {
        atri_scan_symbol(s);
        atri_expect(s, "=");
        skip(s, '<');
        atri_scan_dictionary(s, &unused);
    } else if (atri_accept(s, "\"sdy.mesh\"")) {
        open_generic(s, &unused);
        close_generic(s, &unused);
    } else {
        if (*s->at == '%') atri_fail(ATR_UNSUPPORTED, "a value outside a function is not supported");
        atri_span op = *s->at == '"' ? atri_scan_string(s) : atri_peek_word(s);
        if ((memchr(op.at, '.', op.size) && strncmp(op.at, "func.", strlen("func.")) != 0) ||
            atri_span_is(op, "module"))
            atri_fail(ATR_UNSUPPORTED, "'%s' is not supported outside a function", atri_show(s, op));
        atri_seek(s, s->blame);
        atri_expected(s, "a function");
    }
    atri_skip_location(s);
}

static void read_items(module *m) {
    atri_scanner *s = m->reader.s;
    atri_expect(s, "{");
    if (atri_accept(s, "^")) {
        atri_scan_word(s, "a block's name");
        atri_expect(s, ":");
    }
    while (!atri_accept(s, "}")) read_item(m);
}

/* Definitions of aliases, and the {-# ... #-} of resources. Only the aliases of locations still have uses. */
static void read_aliases(module *m) {
    atri_scanner *s = m->reader.s;
    while (atri_accept(s, "#") || atri_accept(s, "!")) {
        atri_span alias = atri_scan_word(s, "an alias");
        atri_expect(s, "=");
        const char *location = atri_skip_location(s);
        if (location)
            atri_declare_location(&m->reader, alias, location);
        else
            atri_skip_alias_value(s);
    }
    if (!strncmp(s->at, "{-#", 3)) atri_skip_group(s);
}

/* Returns the module's name. MLIR lets functions stand with no module around them. */
static atri_span read_outline(module *m) {
    atri_scanner *s = m->reader.s;
    atri_attributes attributes = {0};
    atri_span name = {0};
    read_aliases(m);
    if (atri_accept_word(s, "module") || atri_accept_word(s, "builtin.module")) {
        if (*s->at == '@') name = atri_scan_symbol(s);
        if (atri_accept_word(s, "attributes")) skip(s, '{');
        read_items(m);
    } else if (atri_accept(s, "\"builtin.module\"")) {
        open_generic(s, &attributes);
        atri_expect(s, "(");
        read_items(m);
        atri_expect(s, ")");
        close_generic(s, &attributes);
        name = string_of(s, attributes, "sym_name", NULL);
    } else {
        for (; *s->at; read_aliases(m)) read_item(m);
    }
    atri_skip_location(s);
    read_aliases(m);
    if (*s->at) atri_expected(s, "the end of the text");
    return name;
}

static void read_module(void *context) {
    module *m = context;
    atri_scanner *s = m->reader.s;
    atri_symbols *symbols = &m->reader.symbols;
    const char *start = s->at;
    atri_span name = read_outline(m);
    if (name.size) s->graph->name = atri_format(&s->graph->arena, "%s", atri_show(s, name));
    s->blame = start;
    if (m->entry) {
        s->graph->entry = atri_resolve_entry(s, symbols, m->entry);
        return;
    }
    const atri_symbol *entry = atri_table_get(&symbols->by_name, "main", strlen("main"));
    if (!entry && m->public_count != 1)
        atri_fail(ATR_UNSUPPORTED, "there is no @main, so name the entry (--entry): the module has %s",
                  atri_list_symbols(s, symbols));
    s->graph->entry = atri_resolve(s, symbols, entry ? entry->name : m->last_public);
    ATRI_EACH (symbol, symbols->all)
        if ((*symbol)->text) atri_resolve(s, symbols, (*symbol)->name);
}

static const atri_origin *origin_at(void *context, const char *text) {
    return atri_mlir_origin(&((module *)context)->reader, text);
}

void atri_read_stablehlo(atri_scanner *s, const char *entry) {
    module m = {{.s = s, .symbols = {.read = read_function, .reader = &m.reader, .may_recurse = true}}, entry};
    for (const atri_op_info *info = atri_ops; info < atri_ops + ATRI_OP_COUNT; info++)
        if (info->stablehlo) atri_table_put(s->scratch, &m.reader.ops, info->stablehlo, strlen(info->stablehlo), info);
    atri_read_with_origins(s, read_module, &m, "loc", origin_at);
}
