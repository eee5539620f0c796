// Copies a file. It is the program that a tool's default test runs.
#include <fstream>

int main(int argc, char* argv[]) {
    return argc != 3 || !(std::ofstream(argv[2]) << std::ifstream(argv[1]).rdbuf());
}
