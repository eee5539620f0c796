// What C++ needs of the compiler's start files, which link lines written for Pin leave out.
__attribute__((weak, visibility("hidden"))) void *__dso_handle = &__dso_handle;
