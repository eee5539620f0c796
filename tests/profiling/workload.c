// Parses and evaluates seeded expressions, sorts the results, and walks a matrix both ways.
// build: -g
#include <stdio.h>
#include <stdlib.h>

enum { EXPRESSIONS = 3000, SIDE = 256 };

static unsigned seed = 1, results[EXPRESSIONS], matrix[SIDE][SIDE];
static char text[1 << 16], *cursor;

static unsigned next_random(void) {
    seed = seed * 1103515245 + 12345;
    return seed >> 16;
}

static void generate(int depth) {
    if (depth == 0 || next_random() % 4 == 0) {
        *cursor++ = '0' + next_random() % 10;
        return;
    }
    *cursor++ = '(';
    generate(depth - 1);
    *cursor++ = "+-*"[next_random() % 3];
    generate(depth - 1);
    *cursor++ = ')';
}

void never_called(const char *what) {
    fprintf(stderr, "unexpected %s\n", what);
    exit(1);
}

unsigned sum(void);

unsigned factor(void) {
    if (*cursor != '(')
        return *cursor++ - '0';
    cursor++;
    unsigned value = sum();
    if (*cursor++ != ')')
        never_called(cursor);
    return value;
}

unsigned product(void) {
    unsigned value = factor();
    while (*cursor == '*') {
        cursor++;
        value *= factor();
    }
    return value;
}

unsigned sum(void) {
    unsigned value = product();
    for (;;) {
        switch (*cursor) {
        case '+':
            cursor++;
            value += product();
            break;
        case '-':
            cursor++;
            value -= product();
            break;
        case '/':
            never_called(cursor);
            break;
        default:
            return value;
        }
    }
}

static void swap(unsigned *a, unsigned *b) {
    unsigned kept = *a;
    *a = *b;
    *b = kept;
}

void sort(unsigned *items, int count) {
    if (count < 2)
        return;
    int low = 0;
    for (int index = 1; index < count; index++)
        if (items[index] < items[0])
            swap(&items[++low], &items[index]);
    swap(&items[0], &items[low]);
    sort(items, low);
    sort(items + low + 1, count - low - 1);
}

void by_rows(void) {
    for (int row = 0; row < SIDE; row++)
        for (int column = 0; column < SIDE; column++)
            matrix[row][column] = results[(row + column) % EXPRESSIONS];
}

unsigned by_columns(void) {
    unsigned total = 0;
    for (int column = 0; column < SIDE; column++)
        for (int row = 0; row < SIDE; row++)
            total += matrix[row][column];
    return total;
}

int main(int count, char **arguments) {
    unsigned total = 0;
    for (int rounds = count > 1 ? atoi(arguments[1]) : 1; rounds > 0; rounds--) {
        for (int index = 0; index < EXPRESSIONS; index++) {
            cursor = text;
            generate(5);
            *cursor = 0;
            cursor = text;
            results[index] = sum();
        }
        sort(results, EXPRESSIONS);
        by_rows();
        total += by_columns();
    }
    printf("%u\n", total);
    return 0;
}
