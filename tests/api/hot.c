// The tool makes `is_hot` say whether its trace has been shown again as hot.
#include "api.h"

FUNCTION(is_hot, "nop; ret");
FUNCTION(wrong, "nop; ret");

int main(void) {
    CHECK_EQ(is_hot(), 0);
    long hot_runs = 0;
    for (int round = 0; round < 30000; round++) hot_runs += is_hot();
    CHECK_EQ(hot_runs > 15000, 1);
    CHECK_RETURNS(wrong, 0);
    return ok();
}
