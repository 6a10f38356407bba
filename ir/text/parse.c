/* The way into the readers, and the places in their messages. */
#include "ir/text/read.h"
#include "ir/text/text.h"

#include <string.h>

typedef struct parse {
    atri_scanner scanner;
    atri_span given;
    const char *entry;
    const char *text;     /* our copy, past any byte-order mark */
    const char *expanded; /* what the scanner is in */
    atri_splices splices;
} parse;

static bool starts_with(atri_span text, const char *prefix) {
    return text.size >= strlen(prefix) && !memcmp(text.at, prefix, strlen(prefix));
}

/* HLO starts with its header or with a computation's name, which no = follows. */
static bool is_mlir(atri_scanner s) {
    if (strchr("#\"!", *s.at) || starts_with(atri_peek_word(&s), "ml_program.")) return true;
    if (!atri_accept(&s, "%"))
        return atri_span_in(atri_peek_word(&s), "module builtin.module func.func stablehlo.func sdy.mesh");
    atri_skip_token(&s);
    return *s.at == '=' || *s.at == ':' || *s.at == ',';
}

static void read_module(void *context) {
    parse *p = context;
    atri_scanner *s = &p->scanner;
    atri_span given = p->given;
    if (starts_with(given, "ML\xefR"))
        atri_fail(ATR_UNSUPPORTED, "this is MLIR bytecode, and atrous reads text: export with as_text() in JAX, "
                                   "or print it with stablehlo-opt");
    if (given.size && !given.at[given.size - 1]) given.size--; /* a C string's own end, as in `sizeof text` */
    ATRI_REQUIRE(!given.size || !memchr(given.at, 0, given.size),
                 "expected UTF-8 text, given NUL bytes: this is a binary file, or text in UTF-16");
    char *copy = ATRI_NEW(s->scratch, char, given.size + 1);
    if (given.size) memcpy(copy, given.at, given.size);
    p->text = p->expanded = s->blame = copy + (starts_with(given, "\xef\xbb\xbf") ? 3 : 0);
    atri_seek(s, p->text);
    ATRI_REQUIRE(*s->at, "the module is empty");
    if (!is_mlir(*s)) {
        atri_read_hlo(s, p->entry);
        return;
    }
    p->expanded = s->blame = atri_expand_aliases(s, p->text, &p->splices);
    atri_seek(s, p->expanded);
    atri_read_stablehlo(s, p->entry);
}

/* The place in the user's text that a failure is reported at. */
static const char *blamed(const parse *p) {
    size_t offset = (size_t)(p->scanner.blame - p->expanded);
    for (int i = p->splices.count - 1; i >= 0; i--) {
        atri_splice splice = p->splices.at[i];
        if (offset >= splice.offset + splice.size)
            return splice.alias.at + splice.alias.size + (offset - splice.offset - splice.size);
        if (offset >= splice.offset) return splice.alias.at;
    }
    return p->text + offset;
}

typedef struct place {
    size_t line, column;
} place;

/* Columns count characters, not bytes. */
static place locate(const char *text, const char *at) {
    place here = {1, 1};
    for (; text != at; text++) {
        if (*text == '\n' || (*text == '\r' && text[1] != '\n'))
            here = (place){here.line + 1, 1};
        else
            here.column += (*text & 0xc0) != 0x80;
    }
    return here;
}

void atri_parse(atr_graph *graph, const char *text, size_t size, const atr_parse_options *options) {
    enum { SHOWN_PATH = 400 }; /* a longer one would push the cause out of the message */
    atri_arena scratch = {0};
    parse p = {{.graph = graph, .scratch = &scratch}, {text, size}, options->entry};
    atr_error error;
    atr_status status = atri_try(read_module, &p, &error);
    place at = status && p.text ? locate(p.text, blamed(&p)) : (place){1, 1};
    atri_arena_free(&scratch);
    if (!status) return;

    const char *op = p.scanner.op, *path = options->filename ? options->filename : "<text>";
    if (op && !strncmp(error.message, op, strlen(op)) && error.message[strlen(op)] == ':') op = NULL;
    while (strlen(path) > SHOWN_PATH && strchr(path + 1, '/')) path = strchr(path + 1, '/');
    atri_fail(status, "%s:%zu:%zu: %s%s%s", path, at.line, at.column, op ? op : "", op ? ": " : "", error.message);
}
