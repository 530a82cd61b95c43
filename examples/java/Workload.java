import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.stream.LongStream;

public class Workload {
    static int depth(int n) {
        return depth(n + 1) + 1;
    }

    public static void main(String[] args) throws Exception {
        System.out.println("parallel sum: " + LongStream.range(0, 20_000_000).parallel().sum());

        // Once this loop is compiled, its null check is a page fault.
        int nulls = 0;
        long length = 0;
        for (int i = 1; i <= 2_000_000; i++) {
            String text = i % 500_000 == 0 ? null : Integer.toString(i);
            try {
                length += text.length();
            } catch (NullPointerException e) {
                nulls++;
            }
        }
        System.gc();
        System.out.println("digits: " + length + ", nulls: " + nulls);

        try {
            depth(0);
        } catch (StackOverflowError e) {
            System.out.println("caught a stack overflow");
        }

        Path file = Files.writeString(Files.createTempFile("java", ".txt"), "mapped");
        try (FileChannel channel = FileChannel.open(file)) {
            System.out.println("first byte: " + channel.map(FileChannel.MapMode.READ_ONLY, 0, 6).get());
        }
        Files.delete(file);

        Process child = new ProcessBuilder("echo", "42").start();
        String answer = new String(child.getInputStream().readAllBytes()).trim();
        System.out.println("child: " + answer + ", status " + child.waitFor());
    }
}
