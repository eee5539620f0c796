// Generated-code load: an interpreter, two JIT compilers, code patching and signals.
import java.util.Collections;
import java.util.Map;
import java.util.Random;
import java.util.TreeMap;
import java.util.stream.Collectors;

public class Words {
    public static void main(String[] args) {
        Random random = new Random(1);
        long total = 0;
        for (int round = 0; round < 25; round++) {
            Map<String, Long> counts = random.ints(100_000, 0, 20_000)
                .mapToObj(Integer::toHexString)
                .collect(Collectors.groupingBy(word -> word, TreeMap::new, Collectors.counting()));
            total += counts.size() + Collections.max(counts.values());
        }
        System.out.println(total);
    }
}
