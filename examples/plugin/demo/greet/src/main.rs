fn main() {
    println!("{}", if cfg!(feature = "loud") { "HELLO" } else { "hello" });
}
