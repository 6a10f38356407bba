/* Collects an operation's attributes, in the pretty form or the generic one, and finds them by name. */
#include "ir/text/stablehlo/stablehlo.h"

#include <string.h>

/* These change no value. Nor does any attribute of a dialect, such as mhlo.sharding. */
static const char hints[] = "indices_are_sorted unique_indices is_stable name version composite_attributes sharding "
                            "no_inline arg_attrs res_attrs "
                            "result_layout source_layout xla_shape";

static bool opens_group(char c) { return c && strchr("([{<", c); }

/* In a dictionary, a value goes on to the next comma or closing bracket. */
static void skip_entry(atri_scanner *s) {
    while (!strchr(",)]}>", *s->at)) atri_skip_token(s);
}

static void add(atri_scanner *s, atri_attributes *attributes, atri_span name) {
    ATRI_PUSH(s->scratch, *attributes, (atri_attribute){name, s->at, s->at});
}

void atri_note_attribute(atri_scanner *s, atri_attributes *attributes, const char *name) {
    add(s, attributes, (atri_span){name, strlen(name)});
}

/* The fields of a struct of dimension numbers, of a window or of an encoded MHLO op join the op's own. */
static void scan_entries(atri_scanner *s, atri_attributes *attributes, const char *close, bool nested) {
    for (int64_t i = 0; atri_more(s, close, i); i++) {
        atri_span name = *s->at == '"' ? atri_scan_string(s) : atri_scan_word(s, "an attribute");
        atri_accept(s, "=");
        if (!nested && (atri_accept(s, "#stablehlo.gather<") || atri_accept(s, "#stablehlo.scatter<") ||
                        atri_accept(s, "#stablehlo.dot<"))) {
            scan_entries(s, attributes, ">", true);
            continue;
        }
        if (!nested && atri_span_is(name, "mhlo.attributes") && atri_accept(s, "{")) {
            scan_entries(s, attributes, "}", true);
            continue;
        }
        add(s, attributes, name);
        skip_entry(s);
        attributes->at[attributes->count - 1].end = s->at;
    }
}

void atri_scan_dictionary(atri_scanner *s, atri_attributes *attributes) {
    if (atri_accept(s, "{")) scan_entries(s, attributes, "}", false);
}

atri_attributes atri_scan_struct(atri_scanner *s) {
    atri_attributes fields = {0};
    scan_entries(s, &fields, ">", true);
    return fields;
}

static void skip_part(atri_scanner *s) {
    if (opens_group(*s->at))
        atri_skip_group(s);
    else
        atri_scan_word(s, "a value");
}

void atri_scan_keyword(atri_scanner *s, atri_attributes *attributes) {
    atri_span name = atri_scan_word(s, "an operand or an attribute");
    atri_expect(s, "=");
    bool batching = atri_span_is(name, "batching_dims");
    if (batching || atri_span_is(name, "contracting_dims")) {
        atri_note_attribute(s, attributes, batching ? "lhs_batching_dimensions" : "lhs_contracting_dimensions");
        skip_part(s);
        atri_expect(s, "x");
        atri_note_attribute(s, attributes, batching ? "rhs_batching_dimensions" : "rhs_contracting_dimensions");
        skip_part(s);
    } else if (atri_span_is(name, "window") && atri_accept(s, "{")) {
        scan_entries(s, attributes, "}", true);
    } else {
        add(s, attributes, name);
        do skip_part(s);
        while (atri_accept(s, "x") || atri_accept(s, "->"));
        attributes->at[attributes->count - 1].end = s->last;
    }
}

bool atri_visit(atri_scanner *s, atri_attributes attributes, const char *names) {
    bool found = false;
    ATRI_EACH (attribute, attributes) {
        if (!atri_span_in(attribute->name, names)) continue;
        if (found)
            ATRI_FAIL_AT(s, attribute->value, ATR_INVALID, "attribute '%s' is given twice",
                         atri_show(s, attribute->name));
        found = attribute->used = true;
        atri_seek(s, attribute->value);
    }
    return found;
}

void atri_visit_required(atri_scanner *s, atri_attributes attributes, const char *names) {
    ATRI_REQUIRE(atri_visit(s, attributes, names), "attribute '%.*s' is missing", (int)strcspn(names, " "), names);
}

atri_accuracy atri_read_accuracy(atri_attributes attributes) {
    atri_accuracy accuracy = {0};
    ATRI_EACH (attribute, attributes) {
        if (!atri_span_in(attribute->name, ATRI_ACCURACY_ATTRIBUTES)) continue;
        atri_note_accuracy(&accuracy, attribute->name,
                           (atri_span){attribute->value, (size_t)(attribute->end - attribute->value)});
    }
    return accuracy;
}

void atri_check_attributes(atri_scanner *s, atri_attributes attributes) {
    ATRI_EACH (attribute, attributes) {
        atri_span name = attribute->name;
        if (attribute->used || memchr(name.at, '.', name.size) || atri_span_in(name, hints) ||
            atri_span_in(name, ATRI_ACCURACY_ATTRIBUTES))
            continue;
        ATRI_FAIL_AT(s, attribute->value, ATR_UNSUPPORTED, "unknown attribute '%s'", atri_show(s, name));
    }
}
