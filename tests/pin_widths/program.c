// Prints what the tool has made of two functions, and executes its arguments.
#include <stdio.h>
#include <unistd.h>

__attribute__((noipa)) int edited(int first, int second) { return first + second; }
__attribute__((noipa)) long replaced(long value) { return 2 * value; }

int main(int count, char **words) {
    printf("%d %ld\n", edited(1, 2), replaced(-5));
    fflush(stdout);
    close(-1);
    if (count > 1) execv(words[1], words + 1);
}
