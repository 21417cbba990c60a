// Two players take turns to remove one to three sticks, and whoever takes the last one wins.
// It shows turns and masks.
//
//     g++ -O2 -o sticks examples/sticks.cpp
//     python -m runner env=external "env.command=[./sticks]" mapping=self_play

#include <iostream>
#include <random>
#include <string>

// The number after a key. A real program would use a JSON library.
long number(const std::string& line, const std::string& key) {
    return std::stol(line.substr(line.find("\"" + key + "\":") + key.size() + 3));
}

int main() {
    const std::string players[] = {"first", "second"};
    const std::string spaces = R"({"observation":{"discrete":13},"action":{"discrete":3}})";
    std::cout << R"({"protocol":1,"agents":{"first":)" << spaces << R"(,"second":)" << spaces << "}}"
              << std::endl;  // which flushes
    int sticks = 0, turn = 0;
    for (std::string line; std::getline(std::cin, line);) {
        if (line.rfind(R"({"reset")", 0) == 0) {
            sticks = 5 + std::mt19937(number(line, "seed"))() % 8;
            turn = 0;
        } else {
            sticks -= 1 + number(line, players[turn]);
            turn = 1 - turn;
        }
        const std::string due = "\"" + players[turn] + "\":", other = "\"" + players[1 - turn] + "\":";
        if (sticks == 0) {
            std::cout << R"({"observations":{},"terminated":true,"rewards":{)" << due << "-1," << other << "1}}";
        } else {
            std::cout << R"({"observations":{)" << due << sticks << R"(},"masks":{)" << due << "[1,"
                      << (sticks > 1) << "," << (sticks > 2) << "]}}";
        }
        std::cout << std::endl;
    }
}
