// The tests know these line numbers.
namespace shape {
volatile int sink;

__attribute__((always_inline)) inline void store(int value) {
    sink = value;
}

__attribute__((noinline)) void area(int side) {
    store(side);
}

__attribute__((noinline)) void area(int width, int height) {
    sink = width * height;
}

void dropped() {
    sink = 0;
}
} // namespace shape

int main(int count, char **) {
    shape::area(count);
    shape::area(count, count);
}
