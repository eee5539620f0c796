// The version of Pin whose API this is.
#pragma once
#define PIN_PRODUCT_VERSION_MAJOR 3
#define PIN_PRODUCT_VERSION_MINOR 31
#define PIN_BUILD_NUMBER 98869
#define PIN_COMMIT_HASH "cotter"
