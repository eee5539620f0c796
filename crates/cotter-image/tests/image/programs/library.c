// Has one of each kind of symbol, and needs no headers, so that it builds for IA-32 too.
int imported(int);
int address_taken(int);

int counter = 7;
__thread int per_thread;

int work(int x) { return imported(x) + 1; }
int __work(int) __attribute__((alias("work")));
int a_weak(int) __attribute__((weak, alias("work")));
int zeal(int) __attribute__((alias("work")));
static int a_local(int) __attribute__((used, alias("work")));

static __attribute__((noinline)) int hidden(int x) { return address_taken(x) * 3; }
int (*pick(int x))(int) { return hidden(x) ? address_taken : 0; }

static int (*resolve(void))(int) { return work; }
__attribute__((visibility("hidden"))) int chosen(int) __attribute__((ifunc("resolve")));
int call_chosen(int x) { return chosen(x) + 2; }

__attribute__((symver("copy@V1"), symver("ancient@V1"))) int old_copy(void) { return 1; }
__attribute__((symver("copy@@V2"))) int new_copy(void) { return 2; }

__asm__(".pushsection .code, \"ax\"\n"
        "    ud2\n"
        ".type outer, @function\n"
        "outer: nop\n"
        "label: nop\n"
        ".type second_entry, @function\n"
        "second_entry: nop; ret\n"
        ".size outer, 4\n"
        "    int3; int3\n"
        ".type short_one, @function\n"
        "short_one: ret\n"
        ".size short_one, 1\n"
        "    ud2\n"
        "unsized: nop; ret\n"
        ".popsection");
