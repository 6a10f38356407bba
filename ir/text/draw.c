/* Draws a module for Graphviz: one frame for each computation, and one box for each fused group. */
#include "ir/build/build.h"
#include "ir/text/literal.h"
#include "ir/text/print_fields.h"
#include "ir/text/text.h"
#include "ir/walk.h"

#include <inttypes.h>

enum { SHOWN_ELEMENTS = 8, SHOWN_ITEMS = 4 };

typedef struct drawing {
    atri_text *text;
    const atri_map *groups;
    atri_map roots; /* a function that is drawn, to its root's identifier */
    int serial;
} drawing;

typedef struct box {
    const char *label;
    atri_nodes members;
} box;

/* Graphviz reads escapes and entities in a label, so both are disarmed. */
static void print_label(atri_text *text, const char *label) {
    atri_printf(text, "label=\"");
    for (; *label; label++) {
        if (*label == '\n')
            atri_printf(text, "\\n");
        else if (*label == '&')
            atri_printf(text, "&amp;");
        else if (*label == '"' || *label == '\\')
            atri_printf(text, "\\%c", *label);
        else
            atri_append(text, (unsigned char)*label < ' ' ? " " : label, 1);
    }
    atri_printf(text, "\"");
}

static const char *colour(atr_value node) {
    switch (atri_class_of(node)) {
    case ATRI_LEAF: return node->op == ATRI_PARAMETER ? "#ffe9b3" : "#f2f2f2";
    case ATRI_ELEMENTWISE: return "#ffffff";
    case ATRI_MOVEMENT: return "#dcf0d8";
    case ATRI_CONTRACTION:
    case ATRI_FRONTEND: return "#cfe2fb";
    case ATRI_AGGREGATE: return "#e8dcf5";
    case ATRI_CONTROL: break;
    }
    return "#e4e4e4";
}

/* A body that is one op is named in its caller instead of drawn. */
static bool is_plain(atr_value node, const atri_function *body, atri_op *op) {
    return atri_class_of(node) == ATRI_AGGREGATE && atri_body_op(body, op);
}

static const char *describe(atri_arena *arena, atr_value node) {
    atri_text label = {.arena = arena};
    if (node->name) atri_printf(&label, "%s = ", node->name);
    atri_printf(&label, "%s", atri_ops[node->op].name);
    if (node->op == ATRI_PARAMETER) atri_printf(&label, " %" PRId64, node->attrs->index);
    if (node->op == ATRI_CONSTANT && node->shape->elements && node->shape->elements <= SHOWN_ELEMENTS) {
        atri_printf(&label, " ");
        atri_print_literal(&label, node->shape, node->attrs->literal);
    }
    atri_op op;
    ATRI_EACH (body, node->bodies)
        if (is_plain(node, *body, &op)) atri_printf(&label, " by %s", atri_ops[op].name);
    atri_printf(&label, "\n");
    if (node->shape->leaves > SHOWN_ITEMS)
        atri_printf(&label, "(%d tensors)", node->shape->leaves);
    else
        atri_print_shape(&label, node->shape);
    atri_print_fields(&label, node, "\n");
    return label.chars;
}

static void draw_node(drawing *d, atri_map *ids, atr_value node, bool root) {
    const char *id = atri_format(d->text->arena, "n%d", d->serial++);
    atri_map_put(d->text->arena, ids, node, id);
    atri_printf(d->text, "    %s [", id);
    print_label(d->text, describe(d->text->arena, node));
    atri_printf(d->text, ", fillcolor=\"%s\"%s];\n", colour(node), root ? ", penwidth=2" : "");
}

static void open_cluster(drawing *d, const char *label, const char *style) {
    atri_printf(d->text, "  subgraph cluster_%d {\n    ", d->serial++);
    print_label(d->text, label);
    atri_printf(d->text, "; %s;\n", style);
}

static void draw_nodes(drawing *d, atri_map *ids, atri_nodes order, atr_value root) {
    atri_arena *arena = d->text->arena;
    ATRI_LIST(box *) boxes = {0};
    atri_map by_label = {0};
    ATRI_EACH (node, order) {
        const char *label = d->groups ? atri_map_get(d->groups, *node) : NULL;
        if (!label) {
            draw_node(d, ids, *node, *node == root);
            continue;
        }
        box *group = atri_map_get(&by_label, label);
        if (!group) {
            group = atri_copy(arena, &(box){.label = label}, sizeof(box));
            atri_map_put(arena, &by_label, label, group);
            ATRI_PUSH(arena, boxes, group);
        }
        ATRI_PUSH(arena, group->members, *node);
    }
    ATRI_EACH (group, boxes) {
        open_cluster(d, (*group)->label, "style=\"rounded,filled\"; color=\"#c77700\"; fillcolor=\"#fff8ec\"");
        ATRI_EACH (node, (*group)->members) draw_node(d, ids, *node, *node == root);
        atri_printf(d->text, "  }\n");
    }
}

static void draw_edges(const drawing *d, const atri_map *ids, atr_value node) {
    const char *id = atri_map_get(ids, node);
    for (int i = 0; i < node->operands.count; i++) {
        atri_printf(d->text, "  %s -> %s", (const char *)atri_map_get(ids, atri_operand(node, i)), id);
        if (node->operands.count > 1) atri_printf(d->text, " [label=\" %d\"]", i);
        atri_printf(d->text, ";\n");
    }
    atri_op op;
    ATRI_EACH (body, node->bodies)
        if (!is_plain(node, *body, &op))
            atri_printf(d->text, "  %s -> %s [style=dashed];\n", (const char *)atri_map_get(&d->roots, *body), id);
}

static void draw_function(drawing *d, const atri_function *function, bool entry) {
    atri_arena *arena = d->text->arena;
    atri_nodes roots = {0};
    ATRI_EACH (parameter, function->parameters) ATRI_PUSH(arena, roots, *parameter);
    ATRI_PUSH(arena, roots, function->root);
    atri_nodes order = atri_postorder(arena, atri_values(roots));
    atri_op op;
    ATRI_EACH (node, order)
        ATRI_EACH (body, (*node)->bodies)
            if (!is_plain(*node, *body, &op) && !atri_map_get(&d->roots, *body)) draw_function(d, *body, false);

    atri_map ids = {0};
    if (!entry) open_cluster(d, function->name ? function->name : "body", "style=dashed; color=gray40");
    draw_nodes(d, &ids, order, function->root);
    if (!entry) atri_printf(d->text, "  }\n");
    ATRI_EACH (node, order) draw_edges(d, &ids, *node);
    atri_map_put(arena, &d->roots, function, atri_map_get(&ids, function->root));
}

void atri_draw(atri_text *text, const char *name, const atri_function *entry, const atri_map *groups) {
    atri_printf(text, "digraph module {\n  ");
    print_label(text, name ? name : "");
    atri_printf(text, "; labelloc=t; fontname=Helvetica; ranksep=0.25;\n"
                      "  node [shape=box, style=\"rounded,filled\", fontname=Helvetica, fontsize=10, height=0.3];\n"
                      "  edge [fontname=Helvetica, fontsize=8, color=gray30, arrowsize=0.7];\n");
    draw_function(&(drawing){.text = text, .groups = groups}, entry, true);
    atri_printf(text, "}\n");
}
