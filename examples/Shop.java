// Two shops each stock up for a day, knowing a forecast. A sale earns 3, and each item costs 1.
// Demand is the forecast or one more, with equal chance, so it is best to stock one more: a day then
// earns 2 * forecast + 0.5. Forecasts average 2, so an episode of ten days earns 45.
//
//     python -m runner env=external "env.command=[java,examples/Shop.java]"

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.Random;
import java.util.StringJoiner;
import java.util.function.IntFunction;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

public class Shop {
    static final String[] SHOPS = {"north", "south"};
    static final int DAYS = 10;

    public static void main(String[] arguments) throws Exception {
        String spaces = "{\"observation\":{\"discrete\":5},\"action\":{\"discrete\":7}}";
        System.out.println("{\"protocol\":1,\"agents\":" + byShop(shop -> spaces) + "}");
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        Random random = new Random();
        int[] forecast = new int[SHOPS.length], profit = new int[SHOPS.length];
        int day = 0;
        for (String line; (line = input.readLine()) != null; ) {
            String outcome = "";
            if (line.startsWith("{\"reset\"")) {
                random.setSeed(number(line, "seed"));
                day = 0;
            } else {
                int unsold = 0;
                for (int shop = 0; shop < SHOPS.length; shop++) {
                    int stock = number(line, SHOPS[shop]);
                    int sold = Math.min(stock, forecast[shop] + random.nextInt(2));
                    profit[shop] = 3 * sold - stock;
                    unsold += stock - sold;
                }
                outcome = ",\"rewards\":" + byShop(shop -> profit[shop])
                        + ",\"truncated\":" + (++day == DAYS) + ",\"info\":{\"unsold\":" + unsold + "}";
            }
            for (int shop = 0; shop < SHOPS.length; shop++) forecast[shop] = random.nextInt(5);
            // println flushes.
            System.out.println("{\"observations\":" + byShop(shop -> forecast[shop]) + outcome + "}");
        }
    }

    static String byShop(IntFunction<Object> value) {
        StringJoiner entries = new StringJoiner(",", "{", "}");
        for (int shop = 0; shop < SHOPS.length; shop++) {
            entries.add("\"" + SHOPS[shop] + "\":" + value.apply(shop));
        }
        return entries.toString();
    }

    // A real program would use a JSON library.
    static int number(String line, String key) {
        Matcher found = Pattern.compile("\"" + key + "\":(\\d+)").matcher(line);
        if (!found.find()) throw new IllegalArgumentException("no " + key + " in " + line);
        return Integer.parseInt(found.group(1));
    }
}
