import java.nio.file.Files;
import java.nio.file.Path;
import java.security.SecureRandom;

// Draws from each generator that is named, takes a snapshot, and prints a number from a new one.
public class Draws {
    public static void main(String[] names) throws Exception {
        for (String name : names) SecureRandom.getInstance(name).nextLong();
        Files.readAllBytes(Path.of("/dev/sedge/snapshot"));
        System.out.println(SecureRandom.getInstance("DRBG").nextLong());
    }
}
