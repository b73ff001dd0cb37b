// A gtest program whose cases are the lines of PROGRAM.cases: "Suite.name what-it-does".
// One compile then serves every test. Each case adds its name to $DIARY.
#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <set>

static std::set<std::string> quirks;

static void note(const std::string& line) {
    std::ofstream(getenv("DIARY"), std::ios::app) << line + "\n";
}

struct Fixture : testing::Test {
    static void SetUpTestSuite() {
        std::string suite = testing::UnitTest::GetInstance()->current_test_suite()->name();
        if (suite == "CrashesInSetUp") abort();
    }
};

struct Scripted : Fixture {
    std::string name, action;
    Scripted(std::string name, std::string action) : name(name), action(action) {}
    void TestBody() override {
        note(name);
        if (action == "fail") FAIL() << "wrong <answer> \x01\xff";
        if (action == "skip") GTEST_SKIP() << "not today";
        if (action == "exit") exit(0);
        if (action == "crash") abort();
        if (action == "hang") pause();
        if (action == "die") {
            GTEST_FLAG_SET(death_test_style, "threadsafe");
            EXPECT_DEATH(abort(), "");
        }
    }
};

struct World : testing::Environment {
    void SetUp() override {
        if (quirks.count("skip-all")) GTEST_SKIP() << "no device";
    }
};

int main(int count, char** words) {
    std::ifstream script(std::string(words[0]) + ".cases");
    testing::InitGoogleTest(&count, words);
    testing::AddGlobalTestEnvironment(new World);
    for (std::string name, action; script >> name >> action;) {
        size_t dot = name.find('.');
        if (name == "main") {
            quirks.insert(action);
            continue;
        }
        testing::RegisterTest(name.substr(0, dot).c_str(), name.substr(dot + 1).c_str(), nullptr,
                              nullptr, __FILE__, __LINE__,
                              [=]() -> Fixture* { return new Scripted(name, action); });
    }
    if (quirks.count("crash")) abort();
    auto& listeners = testing::UnitTest::GetInstance()->listeners();
    if (quirks.count("silent")) delete listeners.Release(listeners.default_result_printer());
    int status = RUN_ALL_TESTS();
    return quirks.count("exit-3") && !GTEST_FLAG_GET(list_tests) ? 3 : status;
}
